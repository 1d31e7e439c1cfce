// How a session goes on from a checkpoint, or from where it was on a server that is gone.

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "server/session/session.h"

namespace batchwire {

absl::Status Session::Start(const Past& past, absl::Time now) {
  origin_ = past.resume;
  const uint32_t num_producers = spec_.producers.value_or(0);
  if (origin_.position.index > 0 && origin_.num_producers != num_producers) {
    const auto spelled = [](uint32_t count) { return count > 0 ? absl::StrCat(count) : "elastic"; };
    return absl::InvalidArgumentError(absl::StrCat(
        "producers is ", spelled(num_producers), ", but was ", spelled(origin_.num_producers),
        " in the state to resume from; change it only between epochs"));
  }
  origin_.num_producers = num_producers;
  if (spec_.on_invalid != OnInvalid::kSkip) origin_.schema = nullptr;
  restart_ = origin_.position;
  is_recovered_ = past.is_recovered;
  if (is_recovered_) {
    reunion_.emplace(origin_, consumers_.size());
    for (uint32_t place = 0; place < consumers_.size(); ++place)
      consumer_roster_.Orphan(place, now);
    for (uint32_t index = 0; index < num_producers; ++index) producer_roster_.Orphan(index, now);
    return absl::OkStatus();
  }
  if (!spec_.producers) {
    for (const auto& [index, settled] : origin_.settled) unclaimed_.insert(index);
  }
  pipeline_.Begin(History(origin_));
  Tick(now);
  return input_error();
}

absl::Status Session::Reunite(absl::Time now) {
  const auto [position, laggard] = reunion_->Laggard();
  if (position < reunion_->retired()) {
    return Lost(
        absl::StrCat(consumer_roster_.Name(laggard), " is not the one that had taken its batches"));
  }
  const std::optional<Roll> roll = reunion_->roll();
  if (!spec_.producers && !roll) return Lost("no rank knows who its elastic producers were");
  History history = std::move(reunion_->history());
  reunion_.reset();
  history.Trim(restart_ = position);
  const Checkpoint last = history.At(history.end());
  finished_before_ = last.finished;
  pipeline_.Begin(std::move(history));

  for (const auto& [index, producer] : producers_)
    BW_RETURN_IF_ERROR(CheckReplay(index, pipeline_.intake().sieve()->FirstWanted(index)));
  AwaitProducers(roll, now);
  for (const auto& [index, settled] : last.settled) {
    if (!spec_.producers && origin_.position.epoch == last.position.epoch &&
        origin_.settled.contains(index) && !producers_.contains(index) &&
        !finished_before_.Contains(index))
      unclaimed_.insert(index);
  }
  pipeline_.journal().custody().Urge();
  return absl::OkStatus();
}

void Session::AwaitProducers(const std::optional<Roll>& roll, absl::Time now) {
  Intake& intake = pipeline_.intake();
  const std::map<uint32_t, uint64_t> joined = roll.value_or(Roll()).producers;
  if (roll) {
    // Those that came back before the consumers are news too.
    roll_version_ += roll->version + 1;
    is_finishing_ |= roll->is_finishing;
    if (!spec_.producers) intake.Reserve(std::min<uint32_t>(roll->next_index, INT32_MAX));
  }
  const bool is_complete = roll && roll->is_complete;
  for (const auto& [index, instance] : joined) {
    if (spec_.producers || is_complete || finished_before_.Contains(index) ||
        index >= intake.next_index() || producers_.size() >= kMaxMembers ||
        !producers_.try_emplace(index).second)
      continue;
    intake.Reopen(index);
    // Its welcome, with its index, may have been lost.
    producer_roster_.Orphan(index, now, instance);
  }
  for (uint32_t index = 0; index < spec_.producers.value_or(0); ++index) {
    const bool is_needed = !is_complete && !finished_before_.Contains(index) &&
                           (!roll || !roll->is_finishing || joined.contains(index));
    producers_[index];
    if (is_needed || producer_roster_.IsConnected(index)) continue;
    finished_before_.Add({index, index + 1});
    producer_roster_.Vacate(index, Roster::State::kDone, now);
    if (!producers_[index].end) MarkFinished(index, intake.PositionOf(index));
  }
  is_finishing_ |= is_complete;
}

absl::Status Session::CheckReplay(uint32_t producer, Position next) const {
  const Producer& state = producers_.at(producer);
  if (next >= state.inherited && (!state.is_new || pipeline_.intake().sieve()->WantsAll(producer)))
    return absl::OkStatus();
  return Lost(absl::StrCat(producer_roster_.Name(producer),
                           " does not have the samples of the one that it replaced"));
}

bool Session::HasAllResent() const {
  return !reunion_ && producer_roster_.Count(Roster::State::kLost) == 0 &&
         std::ranges::all_of(producers_, [&](const auto& entry) {
           return entry.second.end ||
                  pipeline_.intake().PositionOf(entry.first) >= entry.second.sent;
         });
}

}  // namespace batchwire
