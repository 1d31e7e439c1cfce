#include "server/batching/buckets.h"

#include "absl/container/flat_hash_set.h"
#include "server/batching/balance.h"
#include "server/batching/packing.h"

namespace batchwire {
namespace {

// A bucket is rare if it is passed over for this many steps for each bucket in use.
constexpr uint64_t kPatiencePerBucket = 8;
constexpr uint64_t kLeastPatience = 64;

std::optional<Draft> Cut(Items& queue, Urge urge, const Limits& limits) {
  return limits.pack() != nullptr ? PackStep(queue, urge, limits) : CutStep(queue, urge, limits);
}

}  // namespace

bool Buckets::mixes_freely() const {
  const auto& bounds = limits_->spec().buckets;
  return bounds && bounds->empty() && !limits_->has_static_shapes();
}

absl::Time Buckets::oldest_arrival() const {
  absl::Time oldest = absl::InfiniteFuture();
  for (const auto& entry : queues_) oldest = std::min(oldest, entry.second.oldest_arrival);
  return oldest;
}

void Buckets::Add(ItemSpan items) {
  const Spec& spec = limits_->spec();
  size_ += items.size();
  while (!items.empty()) {
    const ItemSpan alike = spec.buckets ? items.first(1) : items;
    items.remove_prefix(alike.size());
    Queue& queue = queues_[BucketBound(spec, limits_->has_static_shapes(), alike.front().length)
                               .value_or(INT64_MAX)];
    if (queue.items.empty()) queue.since_step = num_steps_;
    queue.items.insert(queue.items.end(), alike.begin(), alike.end());
    queue.has_grown = true;
    NoteArrivals(queue, alike);
  }
  most_queues_ = std::max(most_queues_, queues_.size());
}

void Buckets::NoteArrivals(Queue& queue, ItemSpan items) const {
  if (limits_->spec().max_wait == absl::InfiniteDuration()) return;
  queue.oldest_arrival = std::min(queue.oldest_arrival, OldestArrival(items));
}

void Buckets::NoteTaken(Place place) {
  Queue& queue = place->second;
  queue.oldest_arrival = absl::InfiniteFuture();
  NoteArrivals(queue, queue.items);
  if (queue.items.empty()) queues_.erase(place);
}

std::optional<Draft> Buckets::TakeReady() {
  const uint64_t patience = std::max(kLeastPatience, kPatiencePerBucket * most_queues_);
  for (auto place = queues_.begin(); place != queues_.end(); ++place) {
    Queue& queue = place->second;
    if (num_steps_ - queue.since_step > patience) {
      queue.since_step = num_steps_;
      if (std::optional<Draft> draft = Force(place, Urge::kAny, *limits_)) return draft;
    }
    if (!queue.has_grown) continue;
    std::optional<Draft> draft = Cut(queue.items, Urge::kPatient, *limits_);
    queue.has_grown = draft.has_value();
    if (!draft) continue;
    size_ -= draft->num_samples();
    queue.since_step = ++num_steps_;
    NoteTaken(place);
    return draft;
  }
  return std::nullopt;
}

Buckets::Place Buckets::Find(Choice choice) {
  switch (choice) {
    case Choice::kFullest:
      return std::ranges::max_element(queues_, {},
                                      [](const auto& entry) { return entry.second.items.size(); });
    case Choice::kOldest:
      return std::ranges::min_element(
          queues_, {}, [](const auto& entry) { return entry.second.oldest_arrival; });
    default:
      return std::prev(queues_.end());
  }
}

std::optional<Draft> Buckets::Force(Choice choice, Urge urge, const Limits& limits) {
  return queues_.empty() ? std::nullopt : Force(Find(choice), urge, limits);
}

std::optional<Draft> Buckets::Force(Place place, Urge urge, const Limits& limits) {
  const size_t ranks = limits.spec().world_size;
  Items items = place->second.items;
  std::optional<Draft> draft;
  // Shorter samples are borrowed first, as they leave the step in its bucket.
  auto first = place;
  auto end = std::next(place);
  while (mixes_freely() ? !(draft = Cut(items, Urge::kFullOnly, limits))
                        : urge == Urge::kAny && items.size() < ranks) {
    if (first == queues_.begin() && end == queues_.end()) break;
    const Items& more = (first != queues_.begin() ? --first : end++)->second.items;
    const size_t count = mixes_freely() ? more.size() : std::min(more.size(), ranks - items.size());
    items.insert(items.end(), more.begin(), more.begin() + static_cast<ptrdiff_t>(count));
  }
  if (!draft) {
    Promote(items, limits);
    draft = Cut(items, urge, limits);
  }
  if (!draft) return std::nullopt;

  absl::flat_hash_set<uint64_t> taken;
  for (const Items& batch : draft->batches) {
    for (const Item& item : batch) taken.insert(item.ordinal);
  }
  size_ -= taken.size();
  place->second.since_step = ++num_steps_;
  while (first != end) {
    std::erase_if(first->second.items,
                  [&](const Item& item) { return taken.contains(item.ordinal); });
    NoteTaken(first++);
  }
  return draft;
}

Items Buckets::Take(Choice choice) {
  if (queues_.empty()) return {};
  Items items = std::move(queues_.extract(Find(choice)).mapped().items);
  size_ -= items.size();
  return items;
}

Items Buckets::TakeAll() {
  Items all;
  while (size_ > 0) {
    const Items items = Take(Choice::kLongest);
    all.insert(all.end(), items.begin(), items.end());
  }
  return all;
}

}  // namespace batchwire
