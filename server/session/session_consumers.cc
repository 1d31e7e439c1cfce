// A session's dealings with its consumers.

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "server/session/session.h"

namespace batchwire {
namespace {

using Seat = Roster::State;

}  // namespace

absl::StatusOr<Session::Place> Session::JoinConsumer(Applicant applicant, absl::Time now,
                                                     std::optional<Recollection> recollection) {
  const uint32_t rank = applicant.index.value_or(0);
  if (rank >= spec_.world_size || (!applicant.index && spec_.world_size > 1)) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank is ", applicant.index ? absl::StrCat(rank) : "not given",
                     ", but with this world_size must be from 0 to ", spec_.world_size - 1));
  }
  if (applicant.replica >= spec_.replicas) {
    return absl::InvalidArgumentError(absl::StrCat("replica is ", applicant.replica,
                                                   ", but with these replicas must be from 0 to ",
                                                   spec_.replicas - 1));
  }
  const uint32_t consumer = rank * spec_.replicas + applicant.replica;
  Tick(now);
  Outbox& outbox = pipeline_.outbox();
  const bool replaces = !recollection && !consumer_roster_.IsOrphaned(consumer) &&
                        consumer_roster_.StateOf(consumer) != Seat::kEmpty;
  if (replaces && applicant.starts_anew && consumer_roster_.StateOf(consumer) == Seat::kLost &&
      outbox.AcknowledgedBy(consumer) > origin_.position) {
    return absl::FailedPreconditionError(absl::StrCat(
        consumer_roster_.Name(consumer),
        " had gone on from the state to resume from before it vanished; restart all ranks"));
  }
  BW_RETURN_IF_ERROR(
      consumer_roster_.Seat(consumer, std::move(applicant), recollection.has_value()));
  consumers_[consumer].roll_given.reset();
  if (reunion_ && recollection && recollection->roll && recollection->roll->is_complete)
    consumers_[consumer].end = recollection->history.end();

  Place place{consumer};
  if (recollection) {
    outbox.Rewind(consumer, place.position = recollection->history.end());
    outbox.Acknowledge(consumer, recollection->acknowledged);
  } else {
    place.position = std::max(outbox.AcknowledgedBy(consumer), origin_.position);
    place.checkpoint = reunion_ ? origin_ : pipeline_.journal().history().At(place.position);
    if (place.checkpoint->position != place.position && !has_failed_)
      Fail(Lost(consumer_roster_.Name(consumer) + " left with batches that only it had"), now);
  }
  if (reunion_ && input_error().ok()) {
    reunion_->Report(consumer, std::move(recollection));
    if (reunion_->is_complete()) {
      if (absl::Status status = Reunite(now); !status.ok()) Fail(std::move(status), now);
    }
  }
  Tick(now);
  return place;
}

std::optional<Roll> Session::TakeRoll(uint32_t consumer) {
  if (reunion_ || !consumer_roster_.HolderOf(consumer).is_lasting) return std::nullopt;
  const bool is_complete =
      consumers_[consumer].end ||
      (pipeline_.end() && pipeline_.end()->ok() && pipeline_.outbox().Peek(consumer) == nullptr);
  const std::pair latest(roll_version_, is_complete);
  if (std::exchange(consumers_[consumer].roll_given, latest) == latest) return std::nullopt;
  Roll roll{roll_version_, {}, pipeline_.intake().next_index(), is_finishing_, is_complete};
  // Otherwise the spec says who they are.
  if (spec_.producers && !is_finishing_) return roll;
  for (const auto& [index, producer] : producers_)
    roll.producers[index] = producer_roster_.InstanceOf(index);
  return roll;
}

void Session::AcknowledgeRoll(uint32_t consumer, uint64_t version) {
  consumers_[consumer].roll_acknowledged = version;
}

bool Session::IsRollKnown(uint64_t version) const {
  if (!input_error().ok()) return true;
  if (reunion_) return false;
  for (uint32_t consumer = 0; consumer < consumers_.size(); ++consumer) {
    const Seat state = consumer_roster_.StateOf(consumer);
    if ((state == Seat::kPresent || state == Seat::kLost) &&
        consumer_roster_.HolderOf(consumer).is_lasting &&
        consumers_[consumer].roll_acknowledged < version)
      return false;
  }
  return true;
}

bool Session::HadAllBefore(uint32_t consumer) const {
  const std::optional<Position>& end = consumers_[consumer].end;
  return end && pipeline_.outbox().AcknowledgedBy(consumer) >= *end;
}

bool Session::IsOverFor(uint32_t consumer) const {
  return HadAllBefore(consumer) ||
         (pipeline_.end() && pipeline_.outbox().Unacknowledged(consumer) == nullptr);
}

bool Session::HasTurn(uint32_t consumer) const {
  if (HadAllBefore(consumer)) return true;
  const Outbox::Entry* next = pipeline_.outbox().Peek(consumer);
  if (next == nullptr && !IsOverFor(consumer)) return pipeline_.CanExtend();
  // While a rank is lost, no other is told that all went well.
  const bool is_good_end = next != nullptr ? next->batches.empty() : pipeline_.end()->ok();
  return !is_good_end || consumer_roster_.Count(Seat::kLost) == 0;
}

Session::Turn Session::Next(uint32_t consumer, absl::Time now) {
  std::erase(waiting_, consumer);
  // It need not wait for ranks that may have had their end, and gone.
  if (HadAllBefore(consumer)) return absl::OkStatus();
  Outbox& outbox = pipeline_.outbox();
  while (HasTurn(consumer)) {
    if (outbox.Peek(consumer) != nullptr) {
      History::Record record = outbox.Peek(consumer)->record;
      std::optional<PlannedBatch> batch =
          outbox.Take(consumer, consumer_roster_.HolderOf(consumer).is_resumable);
      return batch ? Turn(*std::move(batch)) : EpochEnd{std::move(record)};
    }
    if (IsOverFor(consumer)) return *pipeline_.end();
    if (std::optional<StepOrder> order = pipeline_.Extend()) return *std::move(order);
    Tick(now);
  }
  waiting_.push_back(consumer);
  known_deadline_ = NextDeadline();
  return {};
}

void Session::Complete(StepOrder::Result result, absl::Time now) {
  pipeline_.Complete(std::move(result));
  Tick(now);
}

void Session::Acknowledge(uint32_t consumer, Position position, absl::Time now) {
  pipeline_.outbox().Acknowledge(consumer, position);
  Tick(now);
}

void Session::LeaveConsumer(uint32_t consumer, bool said_so, absl::Time now) {
  std::erase(waiting_, consumer);
  pipeline_.outbox().Rewind(consumer);
  const bool is_done = IsOverFor(consumer);
  const bool may_return = consumer_roster_.HolderOf(consumer).is_resumable;
  consumer_roster_.Vacate(consumer,
                          is_done   ? Seat::kDone
                          : said_so ? Seat::kLeft
                                    : Seat::kLost,
                          now);
  if (!is_done && !may_return)
    Fail(absl::AbortedError(consumer_roster_.Name(consumer) + " vanished before the end"), now);
  // That dismisses the producers that have finished.
  if (consumer_roster_.Count(Seat::kDone) == consumers_.size()) producer_roster_.WakeAll();
  Tick(now);
}

void Session::WakeConsumers() {
  const std::pair roll(roll_version_, pipeline_.end().has_value());
  if (std::exchange(roll_woken_for_, roll) != roll) consumer_roster_.WakeAll();
  const bool is_due_sooner = !waiting_.empty() && NextDeadline() < known_deadline_;
  // One is enough to plan a step.
  bool has_planner = false;
  std::erase_if(waiting_, [&](uint32_t consumer) {
    const bool would_plan = pipeline_.outbox().Peek(consumer) == nullptr && !IsOverFor(consumer);
    if (!is_due_sooner && (!HasTurn(consumer) || (would_plan && std::exchange(has_planner, true))))
      return false;
    consumer_roster_.Wake(consumer);
    return true;
  });
}

}  // namespace batchwire
