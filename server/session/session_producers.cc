// A session's dealings with its producers.

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "server/session/session.h"

namespace batchwire {
namespace {

using Need = Allowance::Need;
using Answer = Allowance::Answer;
using Seat = Roster::State;

constexpr size_t kMostSkippedWaiting = 1024;
// A message that has had its room for this long is stalled, and no longer holds the others back.
constexpr absl::Duration kStallTime = absl::Seconds(1);

absl::Status Finished() {
  return absl::FailedPreconditionError("the session has been finished, and takes no more samples");
}

}  // namespace

size_t Session::chunk_bytes() const {
  // When producers take turns, each needs a chunk in the buffer at all times.
  return allowance_.limit() / 16 / (spec_.order == Order::kDeterministic ? *spec_.producers : 1);
}

bool Session::MayJoinProducer(const Applicant& applicant, bool returns) const {
  if (!producer_roster_.Evict(applicant.instance)) return false;
  if (!reunion_ || returns || !input_error().ok()) return true;
  // Only the consumers know which indices are free, and how much a replacement can leave out.
  return spec_.producers && !(applicant.is_replayable && reunion_->has_memories());
}

absl::StatusOr<uint32_t> Session::ChooseIndex(const Applicant& applicant, bool returns) {
  const uint32_t index = applicant.index.value_or(0);
  if (const uint32_t count = spec_.producers.value_or(INT32_MAX); index >= count) {
    return absl::InvalidArgumentError(
        absl::StrCat("the producer's index is ", index, ", but must be from 0 to ", count - 1));
  }
  if (const std::optional<uint32_t> own = producer_roster_.FindInstance(applicant.instance))
    return *own;
  const bool is_done = producer_roster_.StateOf(index) == Seat::kDone;
  if (pipeline_.intake().end() && !(is_done && spec_.producers) &&
      !(returns && (is_done || producer_roster_.IsOrphaned(index))))
    return Finished();
  if (spec_.producers) return index;
  if (applicant.index && producer_roster_.StateOf(index) == Seat::kLost) return index;
  if (returns && producers_.contains(index)) return index;
  if (is_finishing_ && !returns) return Finished();
  if (producers_.size() >= kMaxMembers)
    return absl::ResourceExhaustedError(
        absl::StrCat("the session has ", kMaxMembers, " producers, which is the limit"));
  ++roll_version_;
  if (!returns && !(applicant.index && applicant.is_replayable && unclaimed_.contains(index)))
    return pipeline_.intake().AddProducer();
  unclaimed_.erase(index);
  pipeline_.intake().Reopen(index);
  return index;
}

absl::StatusOr<Session::Place> Session::JoinProducer(
    Applicant applicant, absl::Time now, const std::optional<Recollection>& recollection) {
  Tick(now);
  BW_RETURN_IF_ERROR(input_error());
  BW_ASSIGN_OR_RETURN(const uint32_t index, ChooseIndex(applicant, recollection.has_value()));
  const bool is_known =
      applicant.instance != 0 && applicant.instance == producer_roster_.InstanceOf(index);
  const bool is_new = !recollection && !applicant.is_replayable && !is_known;
  const bool is_orphaned = producer_roster_.IsOrphaned(index);
  if (is_new && options_.is_named && spec_.producers && origin_.position != Position{}) {
    return absl::FailedPreconditionError(
        "the session was resumed, and wants only the samples that were not trained on; set "
        "replayable, and start at the producer's epoch and position");
  }
  const bool is_lasting = applicant.is_lasting;
  BW_RETURN_IF_ERROR(producer_roster_.Seat(index, std::move(applicant), recollection.has_value()));

  Producer& state = producers_[index];
  state.sent = recollection ? recollection->sent : Position{};
  state.inherited = recollection ? recollection->inherited : Position{};
  state.is_new |= is_new && is_orphaned;
  if (state.end) producer_roster_.Finish(index);
  Custody& custody = pipeline_.journal().custody();
  custody.Watch(index, is_lasting);
  Place place{index, state.end ? *state.end : pipeline_.intake().PositionOf(index),
              custody.Holds(index)};
  if (reunion_ && recollection) reunion_->NoteRetired(recollection->retired);
  if (!reunion_ && !state.end && (is_orphaned || recollection)) {
    absl::Status status = CheckReplay(index, place.position);
    if (is_orphaned && recollection && recollection->retired > restart_)
      status = Lost("the ranks that had taken its batches did not come back");
    if (!status.ok()) pipeline_.intake().End(std::move(status));
  }
  Tick(now);
  return place;
}

absl::StatusOr<bool> Session::Admit(uint32_t producer, size_t bytes, absl::Time now) {
  Producer& state = producers_.at(producer);
  if (state.end) return CheckPosition(producer, *state.end);
  if (bytes > state.reserved_bytes && std::exchange(state.wanted_bytes, bytes) == 0) {
    line_.push_back(producer);
    Tick(now);
  }
  if (pipeline_.intake().end()) return input_error().ok() ? Finished() : input_error();
  return bytes <= state.reserved_bytes;
}

Need Session::NeedOf(uint32_t producer, absl::Time now) const {
  if (!pipeline_.is_starved() || !pipeline_.Awaits(producer))
    return pipeline_.IsIndependent(producer) ? Need::kAhead : Need::kFarAhead;
  if (pipeline_.outbox().size() >= Pipeline::kStepsNeededAhead) return Need::kAhead;
  const bool others_have_room = reserved_bytes_ > producers_.at(producer).reserved_bytes;
  if (others_have_room && now < last_grant_ + kStallTime) return Need::kShared;
  return pipeline_.outbox().size() > 0 || others_have_room ? Need::kSoon : Need::kNow;
}

bool Session::GrantRoom(absl::Time now) {
  for (auto& [index, producer] : producers_) {
    if (reserved_bytes_ == 0 || !pipeline_.intake().end()) break;
    reserved_bytes_ -= std::exchange(producer.reserved_bytes, 0);
  }
  // Once one is refused, those behind it with no more need are too.
  std::optional<Need> refused;
  for (auto place = line_.begin(); place != line_.end();) {
    Producer& producer = producers_.at(*place);
    if (!pipeline_.intake().end()) {
      const Need need = NeedOf(*place, now);
      const size_t total = held_bytes() - producer.reserved_bytes + producer.wanted_bytes;
      const Answer answer = need < refused || (need == refused && need != Need::kNow)
                                ? Answer::kLater
                                : allowance_.Request(total, need, now);
      if (answer == Answer::kNever) {
        if (!pipeline_.MakeRoom(now)) pipeline_.intake().End(allowance_.Exhausted(total));
        return false;
      }
      if (answer == Answer::kLater) {
        refused = std::max(refused, std::optional(need));
        ++place;
        continue;
      }
      reserved_bytes_ +=
          producer.wanted_bytes - std::exchange(producer.reserved_bytes, producer.wanted_bytes);
      last_grant_ = now;
    }
    producer.wanted_bytes = 0;
    producer_roster_.Wake(*place);
    place = line_.erase(place);
  }
  return true;
}

void Session::Unreserve(uint32_t producer) {
  Producer& state = producers_.at(producer);
  reserved_bytes_ -= std::exchange(state.reserved_bytes, 0);
  if (std::exchange(state.wanted_bytes, 0) > 0) std::erase(line_, producer);
}

void Session::AbortProducer(uint32_t producer, const std::string& reason, absl::Time now) {
  Finish(producer_roster_.Aborted(producer, reason), now);
}

absl::Status Session::CheckPosition(uint32_t producer, Position position) {
  BW_RETURN_IF_ERROR(input_error());
  const Producer& state = producers_.at(producer);
  if (state.end)
    return absl::FailedPreconditionError("this producer has finished; send nothing after that");
  const Position next = pipeline_.intake().PositionOf(producer);
  if (position <= next) return absl::OkStatus();
  if (position <= state.sent && (is_recovered_ || !options_.is_named)) {
    pipeline_.intake().PassOver(producer, position);
    return input_error();
  }
  pipeline_.intake().End(absl::DataLossError(
      absl::StrCat(producer_roster_.Name(producer), " went on at sample ", position.index,
                   " of epoch ", position.epoch, ", but the session lacks sample ", next.index,
                   " of epoch ", next.epoch, "; send them all, in order")));
  return input_error();
}

absl::Status Session::Add(uint32_t producer, Position first, size_t count,
                          absl::StatusOr<Chunk> chunk, absl::Time now) {
  Unreserve(producer);
  absl::Status status = CheckPosition(producer, first);
  if (status.ok() && pipeline_.intake().end()) status = Finished();
  if (status.ok() && chunk.ok()) {
    pipeline_.intake().Add(producer, first, *std::move(chunk), now);
  } else if (status.ok()) {
    pipeline_.intake().AddInvalid(producer, first, count, chunk.status());
  }
  Tick(now);
  return status;
}

absl::Status Session::EndEpoch(uint32_t producer, Position position, absl::Time now) {
  Unreserve(producer);
  const absl::Status status = CheckPosition(producer, position);
  if (status.ok() && !pipeline_.intake().end() &&
      position == pipeline_.intake().PositionOf(producer))
    pipeline_.intake().EndEpoch(producer);
  Tick(now);
  return status;
}

absl::Status Session::Flush(uint32_t producer, Position position, absl::Time now) {
  if (producers_.at(producer).end) return absl::OkStatus();
  const absl::Status status = CheckPosition(producer, position);
  Tick(now);
  return status;
}

absl::Status Session::FinishProducer(uint32_t producer, Position position, absl::Time now) {
  Unreserve(producer);
  if (producers_.at(producer).end) return absl::OkStatus();
  const absl::Status status = CheckPosition(producer, position);
  if (status.ok()) {
    producer_roster_.Finish(producer);
    MarkFinished(producer, pipeline_.intake().PositionOf(producer));
  }
  Tick(now);
  return status;
}

void Session::MarkFinished(uint32_t producer, Position end) {
  producers_.at(producer).end = end;
  pipeline_.journal().custody().Finish(producer, end);
  pipeline_.intake().Finish(producer);
}

void Session::LeaveProducer(uint32_t producer, absl::Time now) {
  Unreserve(producer);
  pipeline_.journal().custody().Watch(producer, false);
  if (!producers_.at(producer).end && finished_before_.Contains(producer))
    MarkFinished(producer, pipeline_.intake().PositionOf(producer));
  const bool is_done = producers_.at(producer).end || pipeline_.intake().end();
  if (!is_done && !producer_roster_.HolderOf(producer).is_resumable)
    pipeline_.intake().End(
        absl::AbortedError(producer_roster_.Name(producer) + " vanished before it had finished"));
  producer_roster_.Vacate(producer, is_done ? Seat::kDone : Seat::kLost, now);
  ForgetIfDismissed(producer);
  Tick(now);
}

void Session::ForgetIfDismissed(uint32_t producer) {
  if (spec_.producers || producer_roster_.StateOf(producer) != Seat::kDone || reunion_ ||
      pipeline_.journal().custody().Holds(producer))
    return;
  producer_roster_.Forget(producer);
  producers_.erase(producer);
  ++roll_version_;
}

bool Session::IsDismissed(uint32_t producer) const {
  const auto found = producers_.find(producer);
  if (found != producers_.end() && producer_roster_.IsConnected(producer) && !found->second.end)
    return false;
  const bool was_forgotten = !spec_.producers && !reunion_ && found == producers_.end() &&
                             producer < pipeline_.intake().next_index();
  return was_forgotten || finished_before_.Contains(producer) ||
         pipeline_.journal().history().base().finished.Contains(producer) ||
         (found != producers_.end() && found->second.end &&
          (!input_error().ok() || consumer_roster_.Count(Seat::kDone) == consumers_.size()));
}

std::optional<Release> Session::TakeRelease(uint32_t producer) {
  // A session that fails lets go of samples that are in no step.
  if (reunion_ || !input_error().ok()) return std::nullopt;
  const std::optional<Position>& end = producers_.at(producer).end;
  std::optional<Release> release = pipeline_.journal().custody().TakeRelease(
      producer, end ? *end : pipeline_.intake().PositionOf(producer));
  if (release) release->retired = retired();
  return release;
}

void Session::NoteRetirements() {
  Journal& journal = pipeline_.journal();
  for (const uint32_t producer : journal.Retire(retired())) {
    producer_roster_.Wake(producer);
    ForgetIfDismissed(producer);
  }
  // From then on a producer can tell a later server that new ranks are not the first.
  if (retired() > origin_.position && !std::exchange(has_told_of_retirement_, true))
    journal.custody().Urge();
  for (const uint32_t producer : journal.custody().TakeDue()) producer_roster_.Wake(producer);
}

void Session::NoteSkipped(uint32_t producer, InvalidSample sample) {
  options_.count_skipped(sample.count);
  const auto found = producers_.find(producer);
  if (found == producers_.end()) return;
  found->second.num_skipped += sample.count;
  if (found->second.skipped.size() == kMostSkippedWaiting) return;
  found->second.skipped.push_back(std::move(sample));
  producer_roster_.Wake(producer);
}

std::optional<InvalidSample> Session::TakeSkipped(uint32_t producer) {
  std::deque<InvalidSample>& skipped = producers_.at(producer).skipped;
  if (skipped.empty()) return std::nullopt;
  InvalidSample sample = std::move(skipped.front());
  skipped.pop_front();
  return sample;
}

}  // namespace batchwire
