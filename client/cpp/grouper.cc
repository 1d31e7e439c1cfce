#include "client/cpp/grouper.h"

namespace batchwire {

Grouper::Grouper(Spec spec, Collator collator)
    : spec_(std::move(spec)),
      collator_(std::move(collator)),
      lengths_(spec_, collator_),
      limits_(spec_, collator_, lengths_),
      store_(lengths_.gauges().size()),
      batcher_(limits_, SIZE_MAX, store_, {}) {}

absl::Status Grouper::Add(Chunk samples) {
  const size_t count = samples.num_samples;
  if (count == 0) return absl::OkStatus();
  HeldChunk& held = store_.Add(std::move(samples));
  held.first.index = num_samples_;
  absl::Status error;
  Items items;
  AppendItems(held, 0, lengths_.Read(held, 0, count, error), false, items);
  if (const std::optional<Limits::Excess> excess = limits_.FindOversize(items))
    error = SampleError(excess->index, {}, excess->problem + "; raise that, or shorten the sample");
  if (!error.ok()) {
    store_.Release(held, 0, count);
    return error;
  }
  num_samples_ += count;
  for (ItemSpan rest = items; !rest.empty();) {
    const ItemSpan portion = rest.subspan(0, batcher_.appetite());
    rest.remove_prefix(portion.size());
    batcher_.Add({portion.begin(), portion.end()});
  }
  return absl::OkStatus();
}

std::optional<std::vector<uint64_t>> Grouper::Take() {
  if (!batcher_.has_step()) return std::nullopt;
  const Draft draft = batcher_.Pop();
  std::vector<uint64_t> numbers;
  for (const Item& item : draft.batches.front()) numbers.push_back(item.sequence());
  store_.Release(draft.batches.front());
  if (store_.dead_bytes() > store_.bytes() / 4 * 3) store_.Compact(0.5, SIZE_MAX);
  return numbers;
}

}  // namespace batchwire
