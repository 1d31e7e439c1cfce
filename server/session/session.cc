// What concerns a whole session. The files beside this one have its producers, its consumers and
// its recovery.

#include "server/session/session.h"

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"

namespace batchwire {
namespace {

using Seat = Roster::State;

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Create(Spec spec, Budget& budget, Options options,
                                                         absl::Time now, const Past& past) {
  BW_RETURN_IF_ERROR(Validate(spec));
  BW_ASSIGN_OR_RETURN(const Collator collator, Collator::Create(spec.strategy));
  std::unique_ptr<Session> session(
      new Session(std::move(spec), collator, budget, std::move(options), now));
  BW_RETURN_IF_ERROR(session->Start(past, now));
  return session;
}

Session::Session(Spec spec, const Collator& collator, Budget& budget, Options options,
                 absl::Time now)
    : spec_(std::move(spec)),
      options_(std::move(options)),
      allowance_(budget, spec_.max_buffer_bytes, options_.read_ahead_bytes, options_.grace),
      pipeline_(spec_, collator, allowance_, options_.size_limits, options_.is_named,
                std::bind_front(&Session::NoteSkipped, this)),
      activity_(now),
      producer_roster_(std::nullopt),
      consumer_roster_(spec_.replicas),
      consumers_(pipeline_.outbox().num_consumers()),
      last_movement_(0, now),
      idle_since_(now) {}

Summary Session::summary() const {
  return {pipeline_.outbox().num_delivered(), pipeline_.journal().num_skipped(),
          pipeline_.num_dropped()};
}

bool Session::IsSpent() const {
  return pipeline_.end() && idle_since_ != absl::InfiniteFuture() &&
         consumer_roster_.Count(Seat::kDone) +
                 (has_failed_
                      ? consumer_roster_.Count(Seat::kLeft) + consumer_roster_.Count(Seat::kLost)
                      : 0) ==
             pipeline_.outbox().num_consumers();
}

bool Session::IsAbandoned() const {
  return consumer_roster_.Count(Seat::kPresent) == 0 &&
         (!input_error().ok() || consumer_roster_.longest_absent().first != absl::InfiniteFuture());
}

void Session::Finish(absl::Status status, absl::Time now) {
  // A session that has all its input can't be cut short.
  if (!pipeline_.intake().end() && !status.ok()) pipeline_.intake().End(std::move(status));
  if (!pipeline_.intake().end() && !std::exchange(is_finishing_, true)) ++roll_version_;
  Tick(now);
}

void Session::Fail(absl::Status status, absl::Time now) {
  if (std::exchange(has_failed_, true)) return;
  // The first error is the cause of the rest.
  pipeline_.Abort(input_error().ok() ? std::move(status) : input_error());
  pipeline_.outbox().Clear();
  consumer_roster_.WakeAll();
  Tick(now);
}

absl::Status Session::Abort(uint64_t instance, const std::string& reason, absl::Time now) {
  if (const std::optional<uint32_t> producer = producer_roster_.FindInstance(instance)) {
    AbortProducer(*producer, reason, now);
  } else if (const std::optional<uint32_t> consumer = consumer_roster_.FindInstance(instance)) {
    // One that has had all its batches holds up no other.
    if (!IsOverFor(*consumer)) Fail(consumer_roster_.Aborted(*consumer, reason), now);
  } else {
    return absl::NotFoundError(
        "the session has no such producer or consumer; use the instance that it joined with");
  }
  return absl::OkStatus();
}

void Session::CheckAbsences(absl::Time now) {
  const auto gone = [&](const Roster& roster) {
    const uint32_t place = roster.longest_absent().second;
    if (roster.IsOrphaned(place))
      return Lost(absl::StrCat(roster.Name(place), " did not come back within ",
                               absl::FormatDuration(options_.grace)));
    return absl::AbortedError(absl::StrCat(
        roster.Name(place), roster.StateOf(place) == Seat::kLeft ? " left" : " vanished",
        ", and none took its place within ", absl::FormatDuration(options_.grace)));
  };
  if (!pipeline_.intake().end() && !reunion_ &&
      now >= producer_roster_.longest_absent().first + options_.grace)
    pipeline_.intake().End(gone(producer_roster_));
  if (!has_failed_ && now >= consumer_roster_.longest_absent().first + options_.grace &&
      !IsAllDelivered())
    Fail(gone(consumer_roster_), now);
}

void Session::CheckIdleness(absl::Time now) {
  const uint64_t moved = pipeline_.intake().num_received() + pipeline_.outbox().num_delivered();
  if (moved != last_movement_.first) last_movement_ = {moved, now};
  if (has_failed_ || IsAllDelivered() || now < last_movement_.second + options_.max_idle) return;
  Fail(absl::AbortedError(absl::StrCat("no sample came in or went out for ",
                                       absl::FormatDuration(options_.max_idle),
                                       ", which is the server's --max-idle; raise that, or close "
                                       "streams that are not in use")),
       now);
}

void Session::Tick(absl::Time now) {
  CheckAbsences(now);
  CheckIdleness(now);
  if (is_finishing_ && !pipeline_.intake().end() && HasAllResent())
    pipeline_.intake().End(absl::OkStatus());
  do {
    pipeline_.Advance(reserved_bytes_, now);
  } while (!GrantRoom(now));
  NoteRetirements();
  allowance_.Update(held_bytes());
  retry_time_ = allowance_.TakeRetryTime();
  if (!input_error().ok() && !std::exchange(has_told_producers_, true)) producer_roster_.WakeAll();
  WakeConsumers();

  const bool has_members =
      producer_roster_.Count(Seat::kPresent) + consumer_roster_.Count(Seat::kPresent) > 0;
  idle_since_ = has_members ? absl::InfiniteFuture() : std::min(idle_since_, now);
  if (options_.is_named)
    activity_.Record(now, pipeline_.intake().num_received(), pipeline_.outbox().num_delivered(),
                     WaitsForProducers());
}

absl::Time Session::NextDeadline() const {
  absl::Time absence = absl::InfiniteFuture();
  if (!pipeline_.intake().end() && !reunion_) absence = producer_roster_.longest_absent().first;
  if (!has_failed_ && !IsAllDelivered())
    absence = std::min(absence, consumer_roster_.longest_absent().first);
  return std::min({pipeline_.NextDeadline(), retry_time_, absence + options_.grace});
}

bool Session::WaitsForProducers() const {
  // A producer that waits for room is held up by the steps that are out.
  return pipeline_.is_starved() && pipeline_.outbox().size() <= 1 &&
         (pipeline_.outbox().size() == 0 || std::ranges::none_of(line_, [&](uint32_t producer) {
            return pipeline_.Awaits(producer);
          }));
}

SessionStatus::State Session::state() const {
  using enum SessionStatus::State;
  if (!input_error().ok()) return kFailed;
  return IsAllDelivered() ? kFinished : pipeline_.intake().end() ? kDraining : kRunning;
}

SessionStatus Session::Status(absl::Time now) {
  Tick(now);
  SessionStatus status{.state = state(),
                       .error = std::string(input_error().message()),
                       .position = pipeline_.position(),
                       .producers = producer_roster_.Count(Seat::kPresent),
                       .consumers = consumer_roster_.Count(Seat::kPresent),
                       .received = pipeline_.intake().num_received(),
                       .summary = summary(),
                       .rates = activity_.rates(),
                       .buffered_samples = pipeline_.store().num_samples(),
                       .buffered_bytes = held_bytes(),
                       .max_buffer_bytes = allowance_.limit(),
                       .padding = pipeline_.padding()};
  if (WaitsForProducers()) {
    status.awaited_producers = pipeline_.Awaited();
    status.waiting_for = status.awaited_producers.empty()
                             ? "a producer to join, or finish()"
                             : producer_roster_.Names(status.awaited_producers);
  } else if (!IsAllDelivered()) {
    const std::vector<uint32_t> consumers =
        reunion_ ? reunion_->Missing() : pipeline_.outbox().Laggards();
    for (const uint32_t consumer : consumers)
      status.awaited_ranks.push_back(consumer / spec_.replicas);
    status.awaited_ranks.erase(std::ranges::unique(status.awaited_ranks).begin(),
                               status.awaited_ranks.end());
    status.waiting_for = retry_time_ != absl::InfiniteFuture() ? "the server's memory"
                                                               : consumer_roster_.Names(consumers);
  }
  return status;
}

}  // namespace batchwire
