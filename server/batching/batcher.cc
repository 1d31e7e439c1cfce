#include "server/batching/batcher.h"

#include "absl/strings/str_cat.h"
#include "server/batching/tail.h"

namespace batchwire {
namespace {

using Choice = Buckets::Choice;

// A look takes time in proportion to the samples that wait. So portions grow with them, and so does
// the pause between early looks.
constexpr size_t kLeastPortion = 64;
constexpr size_t kPortionsPerPool = 32;
constexpr absl::Duration kPausePerSample = absl::Microseconds(1);

// Batches of single samples leave nothing to rebalance, so holding more of them is unlikely to
// help.
constexpr size_t kMostRoundsHeld = 8;

bool KeepsOrder(const Limits& limits) { return !limits.spec().buckets && limits.pack() == nullptr; }

// Samples that stay in order give the same steps whenever one looks.
bool MayLookEarly(const Limits& limits) {
  return limits.spec().order == Order::kArrival || KeepsOrder(limits);
}

}  // namespace

Batcher::Batcher(const Limits& limits, size_t early_bytes, Store& store, Position first_step)
    : limits_(limits),
      early_limits_(limits.Within(early_bytes)),
      spec_(limits.spec()),
      store_(store),
      shuffle_(spec_.shuffle_buffer, spec_.seed, first_step.epoch),
      buckets_(limits),
      num_steps_(first_step.index) {
  Look();
}

void Batcher::Add(Items items) {
  portion_left_ -= items.size();
  shuffle_.Exchange(items);
  Pool(std::move(items));
  if (portion_left_ == 0) Look();
}

void Batcher::Pool(Items items) {
  for (Item& item : items) item.ordinal = next_ordinal_++;
  buckets_.Add(items);
  has_unseen_ = true;
  lacks_samples_ = false;
}

void Batcher::Look() {
  while (std::optional<Draft> draft = buckets_.TakeReady()) held_.push_back(*std::move(draft));
  ReleaseSafeRounds();
  has_unseen_ = false;
  const size_t waiting = buckets_.size();
  if (!KeepsOrder(limits_)) {
    portion_left_ = 1 + waiting / kPortionsPerPool;
  } else if (limits_.counts_only_samples()) {
    portion_left_ = limits_.most_samples() * spec_.world_size - waiting;
  } else {
    portion_left_ = std::max(kLeastPortion, waiting);
  }
  portion_left_ += shuffle_.room();
}

void Batcher::DrainShuffle() {
  while (shuffle_.size() > 0) {
    Pool(shuffle_.Take(
        std::max<size_t>(portion_left_ - std::min(portion_left_, shuffle_.room()), 1)));
    Look();
  }
}

bool Batcher::Force(Choice choice, Urge urge, const Limits& limits) {
  std::optional<Draft> draft = buckets_.Force(choice, urge, limits);
  if (!draft) return false;
  held_.push_back(*std::move(draft));
  return true;
}

void Batcher::ReleaseSafeRounds() {
  const size_t ranks = spec_.world_size;
  const size_t round = spec_.steps_multiple_of;
  if (spec_.tail != Tail::kKeep || ranks * round == 1 || limits_.most_samples() == 1)
    return Release(held_.size());
  // The tail is safe once what follows can be cut into any number of batches up to a round more.
  const bool counts_only = limits_.counts_only_samples() && !spec_.buckets;
  size_t spare = counts_only ? buckets_.size() + shuffle_.size() : 0;
  size_t count = held_.size();
  while (count > 0 && spare < ranks * round && held_.size() - count < kMostRoundsHeld * round)
    spare += held_[--count].num_samples() - (counts_only ? 0 : ranks);
  Release(count);
}

void Batcher::Release(size_t count) {
  count -= std::min<size_t>(count, (num_released() + count) % spec_.steps_multiple_of);
  for (; count > 0; --count) {
    ready_.push_back(std::move(held_.front()));
    held_.pop_front();
  }
}

absl::Time Batcher::OldestHeld() const {
  absl::Time oldest = absl::InfiniteFuture();
  for (const Draft& draft : held_) {
    for (const Items& batch : draft.batches) oldest = std::min(oldest, OldestArrival(batch));
  }
  return oldest;
}

void Batcher::Poll(absl::Time now) {
  if (has_unseen_ && now >= next_early_look_ && MayLookEarly(limits_)) {
    Look();
    if (!has_step() && buckets_.size() > kLeastPortion && !limits_.counts_only_samples())
      next_early_look_ = now + kPausePerSample * buckets_.size();
  }
  if (!has_step() && spec_.max_wait != absl::InfiniteDuration() && !lacks_samples_)
    MeetDeadline(now - spec_.max_wait);
}

void Batcher::MeetDeadline(absl::Time cutoff) {
  if (shuffle_.since() <= cutoff) DrainShuffle();
  if (has_unseen_ && buckets_.oldest_arrival() <= cutoff) Look();
  while (buckets_.oldest_arrival() <= cutoff && Force(Choice::kOldest, Urge::kAny, early_limits_)) {
  }
  if (std::min(buckets_.oldest_arrival(), OldestHeld()) > cutoff) return;
  if (buckets_.oldest_arrival() > cutoff && Rebalance(held_, {}, num_released(), limits_))
    return Release(held_.size());

  // The round needs the samples that could still wait.
  DrainShuffle();
  while (Force(Choice::kLongest, Urge::kAny, early_limits_)) {
  }
  const Items rest = buckets_.TakeAll();
  lacks_samples_ = !Rebalance(held_, rest, num_released(), limits_);
  if (lacks_samples_) buckets_.Add(rest);
  Release(held_.size());
}

absl::Time Batcher::NextDeadline() const {
  absl::Time deadline = absl::InfiniteFuture();
  if (has_step()) return deadline;
  if (has_unseen_ && MayLookEarly(limits_)) deadline = next_early_look_;
  if (spec_.max_wait == absl::InfiniteDuration() || lacks_samples_) return deadline;
  return std::min(deadline, std::min({shuffle_.since(), buckets_.oldest_arrival(), OldestHeld()}) +
                                spec_.max_wait);
}

bool Batcher::Relieve() {
  if (has_unseen_ && MayLookEarly(limits_)) {
    Look();
    return true;
  }
  if (spec_.order == Order::kDeterministic) return false;
  if (shuffle_.size() > 0) {
    Pool(shuffle_.Take(1 + shuffle_.size() / kPortionsPerPool));
    return true;
  }
  const bool sizes_vary =
      !limits_.counts_only_samples() || spec_.buckets || spec_.max_wait != absl::InfiniteDuration();
  // A step leaves early only with samples behind it, or as a last resort.
  if (sizes_vary && held_.size() <= spec_.steps_multiple_of &&
      Force(Choice::kFullest, Urge::kAny, early_limits_)) {
    ReleaseSafeRounds();
    return true;
  }
  Release(std::min<size_t>(held_.size(), spec_.steps_multiple_of));
  return has_step();
}

absl::Status Batcher::End() {
  DrainShuffle();
  Look();
  const size_t first_forced = held_.size();
  if (spec_.tail == Tail::kDrop) {
    EndByDropping();
  } else {
    while (Force(Choice::kLongest, Urge::kAny, limits_)) {
    }
  }
  // They were cut in order of length, which is no order to train in. The last is short.
  for (size_t i = first_forced + 1; buckets_.mixes_freely() && i + 1 < held_.size(); ++i)
    std::swap(held_[i], held_[first_forced + shuffle_.Below(i - first_forced + 1)]);
  if (spec_.tail != Tail::kFill) return EndByKeeping();

  Items rest = buckets_.TakeAll();
  if (!rest.empty() || !Rebalance(held_, {}, num_released(), limits_))
    CompleteWithRepeats(held_, std::move(rest), num_released(), limits_);
  for (Draft& draft : held_) {
    if (!draft.filler) draft.filler = draft.batches.front().front();
  }
  return EndByKeeping();
}

void Batcher::EndByDropping() {
  Items dropped;
  while (buckets_.size() > 0) {
    if (Force(Choice::kLongest, Urge::kFullOnly, limits_)) continue;
    const Items items = buckets_.Take(Choice::kLongest);
    dropped.insert(dropped.end(), items.begin(), items.end());
  }
  const auto num_extra = [&] { return (num_released() + held_.size()) % spec_.steps_multiple_of; };
  const size_t extra = num_extra();
  // A round that has begun must be completed, with whatever there is.
  if (extra > held_.size()) {
    buckets_.Add(dropped);
    while (num_extra() > 0 && Force(Choice::kLongest, Urge::kAny, limits_)) {
    }
    if (num_extra() == 0) Drop(buckets_.TakeAll());
    return;
  }
  for (size_t i = 0; i < extra; ++i) {
    held_.back().AppendTo(dropped);
    held_.pop_back();
  }
  Drop(dropped);
}

absl::Status Batcher::EndByKeeping() {
  Items rest = buckets_.TakeAll();
  const bool is_even = Rebalance(held_, rest, num_released(), limits_);
  Release(held_.size());
  if (is_even) return absl::OkStatus();
  for (const Draft& draft : std::exchange(held_, {})) draft.AppendTo(rest);
  Drop(rest);
  return absl::InvalidArgumentError(absl::StrCat(
      "the last ", rest.size(), " samples of the epoch cannot give each of ", spec_.world_size,
      " ranks a batch",
      spec_.steps_multiple_of > 1 ? absl::StrCat(" in each of ", spec_.steps_multiple_of, " steps")
                                  : "",
      "; set tail to \"drop\" or \"fill\""));
}

void Batcher::Drop(ItemSpan items) {
  num_dropped_ += items.size();
  ForEachStretch(items, [&](const HeldChunk& held, size_t, size_t) {
    dropped_tickets_.push_back(held.ticket());
  });
  store_.Release(items);
}

Draft Batcher::Pop() {
  Draft draft = std::move(ready_.front());
  ready_.pop_front();
  ++num_steps_;
  return draft;
}

void Batcher::Remove(uint64_t ordinal, bool and_later) {
  Items items = buckets_.TakeAll();
  for (const Draft& draft : std::exchange(ready_, {})) draft.AppendTo(items);
  for (const Draft& draft : std::exchange(held_, {})) draft.AppendTo(items);
  std::ranges::sort(items, {}, &Item::ordinal);
  const auto culprit = std::ranges::lower_bound(items, ordinal, {}, &Item::ordinal);
  store_.Release({&*culprit, 1});
  if (and_later) {
    Drop(ItemSpan(items).subspan(culprit - items.begin() + 1));
    Drop(shuffle_.Take(SIZE_MAX));
  }
  items.erase(culprit, and_later ? items.end() : culprit + 1);
  buckets_.Add(items);
  lacks_samples_ = false;
  Look();
}

}  // namespace batchwire
