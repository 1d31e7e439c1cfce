#include "server/session/roster.h"

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace batchwire {
namespace {

constexpr size_t kMostNamed = 8;

bool IsAbsent(Roster::State state) {
  return state == Roster::State::kLeft || state == Roster::State::kLost;
}

}  // namespace

Roster::State Roster::StateOf(uint32_t place) const {
  const auto found = seats_.find(place);
  return found == seats_.end() ? State::kEmpty : found->second.state;
}

uint64_t Roster::InstanceOf(uint32_t place) const {
  const auto found = seats_.find(place);
  return found == seats_.end() ? 0 : found->second.holder.instance;
}

std::optional<uint32_t> Roster::FindInstance(uint64_t instance) const {
  for (const auto& [place, entry] : seats_) {
    if (instance != 0 && entry.holder.instance == instance) return place;
  }
  return std::nullopt;
}

bool Roster::IsConnected(uint32_t place) const {
  return StateOf(place) == State::kPresent || StateOf(place) == State::kFinished;
}

bool Roster::IsOrphaned(uint32_t place) const {
  const auto found = seats_.find(place);
  return found != seats_.end() && found->second.is_orphaned;
}

std::string Roster::Name(uint32_t place) const {
  if (!replicas_) return absl::StrCat("producer ", place);
  return absl::StrCat("rank ", place / *replicas_,
                      *replicas_ > 1 ? absl::StrCat(" (replica ", place % *replicas_, ")") : "");
}

absl::Status Roster::Aborted(uint32_t place, const std::string& reason) const {
  return absl::AbortedError(absl::StrCat(Name(place), " aborted: ", Quoted(reason)));
}

std::string Roster::Names(absl::Span<const uint32_t> places) const {
  std::string text;
  for (const uint32_t place : places.subspan(0, kMostNamed)) {
    absl::StrAppend(&text, text.empty() ? "" : ", ", Name(place),
                    IsConnected(place) ? "" : " (not connected)");
  }
  if (places.size() > kMostNamed)
    absl::StrAppend(&text, " and ", places.size() - kMostNamed, " more");
  return text;
}

bool Roster::Evict(uint64_t instance) const {
  const std::optional<uint32_t> place = FindInstance(instance);
  if (!place || !IsConnected(*place)) return true;
  HolderOf(*place).evict();
  return false;
}

absl::Status Roster::Seat(uint32_t place, Applicant applicant, bool returns) {
  Entry& entry = seats_[place];
  const bool is_same = applicant.instance != 0 && applicant.instance == entry.holder.instance;
  const bool is_others = !is_same && entry.state != State::kEmpty && !entry.is_orphaned;
  if (returns && is_others) {
    return absl::AbortedError(absl::StrCat("another has taken the place of ", Name(place),
                                           " while this one was not connected; stop this one"));
  }
  if (entry.state == State::kPresent) {
    return absl::AlreadyExistsError(
        absl::StrCat(Name(place), " is connected already; give each process its own ",
                     replicas_ ? "rank" : "index"));
  }
  if (!replicas_ && (entry.state == State::kFinished ||
                     (entry.state == State::kDone && !is_same && !applicant.is_replayable))) {
    return absl::FailedPreconditionError(absl::StrCat(
        Name(place),
        " has finished; for more epochs keep it open and call end_epoch(), or use a new session"));
  }
  if (!replicas_ && is_others && !applicant.is_replayable) {
    return absl::FailedPreconditionError(absl::StrCat(
        Name(place),
        " has vanished, and only one that can send the same samples may take over; set replayable, "
        "and start at the producer's epoch and position"));
  }
  entry.holder = std::move(applicant);
  SetState(place, State::kPresent);
  return absl::OkStatus();
}

void Roster::Orphan(uint32_t place, absl::Time now, uint64_t instance) {
  if (StateOf(place) != State::kEmpty) return;
  SetState(place, State::kLost, now);
  seats_[place].is_orphaned = true;
  seats_[place].holder.instance = instance;
}

void Roster::Vacate(uint32_t place, State state, absl::Time now) {
  Applicant& holder = seats_[place].holder;
  holder.wake = holder.evict = [] {};
  SetState(place, state, now);
}

void Roster::Forget(uint32_t place) {
  SetState(place, State::kEmpty);
  seats_.erase(place);
}

void Roster::SetState(uint32_t place, State state, absl::Time now) {
  Entry& entry = seats_[place];
  const State before = std::exchange(entry.state, state);
  if (before != State::kEmpty) --counts_[static_cast<size_t>(before)];
  if (state != State::kEmpty) ++counts_[static_cast<size_t>(state)];
  if (IsAbsent(before)) absent_.erase({entry.since, place});
  if (IsAbsent(state)) absent_.insert({entry.since = now, place});
  entry.is_orphaned = false;
}

void Roster::Wake(uint32_t place) const {
  if (const auto found = seats_.find(place); found != seats_.end()) found->second.holder.wake();
}

void Roster::WakeAll() const {
  for (const auto& [place, entry] : seats_) entry.holder.wake();
}

}  // namespace batchwire
