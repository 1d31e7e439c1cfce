#pragma once

#include <ranges>

#include "client/cpp/unreleased.h"
#include "tests/server/world.h"

namespace batchwire {

class SimulatedProducer {
 public:
  SimulatedProducer(World& world, uint32_t number) : world_(world), number_(number) {}

  bool CanAct() const {
    if (end_) return false;
    if (!place_) return world_.session->MayJoinProducer(Apply(), memory_.has_value());
    if (!is_welcome_) return world_.session->IsRollKnown(roll_version_);
    return !is_asleep_;
  }
  // Whether the session has told it that it has all its samples, or that it takes no more.
  bool has_finished() const { return has_finished_ || end_; }
  const std::optional<absl::Status>& end() const { return end_; }

  void Act() {
    const absl::Status status = !place_ ? Join() : !is_welcome_ ? Welcome() : Send();
    if (!status.ok()) Leave(status);
  }

  void LoseCall() {
    if (place_) world_.session->LeaveProducer(place_->index, world_.now);
    LoseServer();
  }
  void LoseServer() {
    place_.reset();
    is_welcome_ = is_asleep_ = has_room_ = false;
  }

 private:
  Applicant Apply() const {
    return {.index = world_.scenario.spec.producers ? number_ : index_,
            .instance = 100 + number_,
            .is_resumable = world_.is_lasting,
            .is_replayable = world_.is_resumed,
            .is_lasting = world_.is_lasting};
  }

  absl::Status Join() {
    Session& session = *world_.session;
    if (memory_ && session.IsDismissed(*index_)) {
      end_ = absl::OkStatus();
      return *end_;
    }
    Applicant applicant = Apply();
    applicant.wake = [this] { is_asleep_ = false; };
    if (memory_) memory_->sent = next_;
    const absl::StatusOr<Session::Place> place =
        session.JoinProducer(applicant, world_.now, memory_);
    if (place.ok()) place_ = *place;
    roll_version_ = memory_ || session.spec().producers ? 0 : session.roll_version();
    return place.status();
  }

  absl::Status Welcome() {
    is_welcome_ = true;
    index_ = place_->index;
    world_.numbers[*index_] = number_;
    if (!memory_) {
      memory_.emplace();
      next_ = place_->position;
      return absl::OkStatus();
    }
    unsent_.prepend_range(sent_.TakeFrom(place_->position) | std::views::as_rvalue);
    return has_written_all_ ? absl::OkStatus() : Flush();
  }

  absl::Status Flush() {
    unsent_.push_back({{}, Request::Kind::kPassing, next_});
    return absl::OkStatus();
  }

  void Write() {
    const auto& epochs = world_.scenario.lengths[number_];
    const size_t left = next_.epoch < epochs.size() ? epochs[next_.epoch].size() - next_.index : 0;
    const uint32_t most = std::clamp<size_t>(world_.session->chunk_bytes() / 200, 1, 30);
    const size_t count = std::min<size_t>(left, world_.dice.Between(1, most));
    has_written_all_ = count == 0 && next_.epoch + 1 >= epochs.size();
    const auto kind = count > 0          ? Request::Kind::kSamples
                      : has_written_all_ ? Request::Kind::kFinish
                                         : Request::Kind::kEpochEnd;
    unsent_.push_back({{}, kind, next_, count});
    next_ = kind == Request::Kind::kEpochEnd ? Position{next_.epoch + 1, 0}
                                             : Position{next_.epoch, next_.index + count};
  }

  absl::Status Send() {
    Session& session = *world_.session;
    // A real session releases less often.
    if (world_.is_lasting && world_.dice.OneIn(2)) {
      if (const std::optional<Release> release = session.TakeRelease(*index_)) {
        memory_->retired = release->retired;
        sent_.Forget(*release);
      }
    }
    if (unsent_.empty() && has_written_all_) {
      is_asleep_ = true;
      if (!world_.is_lasting || session.IsDismissed(*index_)) Leave(absl::OkStatus());
      return absl::OkStatus();
    }
    if (unsent_.empty()) Write();
    const Request& request = unsent_.front();
    if (request.kind == Request::Kind::kSamples) return SendSamples();
    const Request marker = Pop();
    if (marker.kind == Request::Kind::kPassing)
      return session.Flush(*index_, marker.first, world_.now);
    if (marker.kind == Request::Kind::kEpochEnd)
      return session.EndEpoch(*index_, marker.first, world_.now);
    has_finished_ = true;
    return session.FinishProducer(*index_, marker.first, world_.now);
  }

  absl::Status SendSamples() {
    Session& session = *world_.session;
    const Position first = unsent_.front().first;
    const size_t count = unsent_.front().num_samples;
    Chunk chunk = Vectors(absl::MakeConstSpan(world_.scenario.lengths[number_][first.epoch])
                              .subspan(first.index, count),
                          first.index, Scenario::ValueOf(number_, first));
    const absl::StatusOr<bool> has_room = session.Admit(*index_, session.CostOf(chunk), world_.now);
    is_asleep_ = has_room.ok() && !*has_room;
    // Its bytes may take a while to come.
    if (!has_room.value_or(false) || (!std::exchange(has_room_, true) && world_.dice.OneIn(2)))
      return has_room.status();
    has_room_ = false;
    Pop();
    return session.Add(*index_, first, count, std::move(chunk), world_.now);
  }

  Request Pop() {
    Request request = std::move(unsent_.front());
    unsent_.pop_front();
    sent_.Keep(request);
    return request;
  }

  void Leave(const absl::Status& status) {
    end_ = status;
    LoseCall();
  }

  World& world_;
  const uint32_t number_;
  std::optional<uint32_t> index_;
  std::optional<Recollection> memory_;
  Position next_;
  std::deque<Request> unsent_;
  Unreleased sent_;
  bool has_written_all_ = false;
  bool has_finished_ = false;
  std::optional<absl::Status> end_;

  // Of its call.
  std::optional<Session::Place> place_;
  uint64_t roll_version_ = 0;
  bool is_welcome_ = false;
  bool is_asleep_ = false;
  bool has_room_ = false;
};

}  // namespace batchwire
