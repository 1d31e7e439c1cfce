#include "server/session/step_order.h"

#include <numeric>

#include "core/base/status_macros.h"
#include "server/batching/prefix.h"
#include "server/batching/tail.h"

namespace batchwire {
namespace {

void CountPadding(const Plan::Target& target, StepOrder::Result& result) {
  const Placement& placement = target.output.placement;
  const bool is_packed = placement.kind == Placement::Kind::kPacked;
  if (target.size_bytes == 0 || (!is_packed && placement.kind != Placement::Kind::kPadded &&
                                 placement.kind != Placement::Kind::kPaddedLeft))
    return;
  const ShapeView shape = target.output.values.runs.front().shape();
  const size_t rank = is_packed ? 1 : shape.size() - 1;
  size_t filled = 0;
  for (size_t i = 0; i < placement.extents.size(); i += rank)
    filled += NumElements({&placement.extents[i], rank});
  const auto bytes = static_cast<double>(target.size_bytes);
  result.padded_bytes += bytes;
  result.padding_bytes += bytes - bytes * static_cast<double>(filled) /
                                      static_cast<double>(NumElements(shape.first(rank + 1)));
}

void RaiseFill(std::optional<double>& fill, double amount, double limit) {
  fill = std::max(fill.value_or(0), amount / limit);
}

std::optional<double> FillOf(ItemSpan items, const Limits& limits) {
  if (items.empty()) return 0;
  const Spec& spec = limits.spec();
  std::optional<double> fill;
  if (spec.max_tokens) RaiseFill(fill, limits.Cost(items), *spec.max_tokens);
  if (spec.batch_size && limits.pack() == nullptr) RaiseFill(fill, items.size(), *spec.batch_size);
  if (spec.batch_size && limits.pack() != nullptr && *limits.pack()->length > 0)
    RaiseFill(fill, limits.Cost(items),
              static_cast<double>(*spec.batch_size) * *limits.pack()->length);
  return fill;
}

}  // namespace

StepOrder::StepOrder(const Draft& draft, Position position, const Limits& limits, Collator collator,
                     size_t max_scratch_bytes)
    : collator_(std::move(collator)), position_(position), max_bytes_(limits.spec().max_bytes) {
  const Spec& spec = limits.spec();
  const bool fills = draft.filler || spec.pad_batch;
  for (const Items& own : draft.batches) {
    const Items filled =
        fills ? Filled(own, own.empty() ? *draft.filler : own.front(), limits) : Items();
    const ItemSpan items = fills ? filled : own;
    Plan::Options options = limits.PlanOptions(items, Plan::Mode::kFull);
    options.max_scratch_bytes = max_scratch_bytes;
    options.fills_rows = fills && limits.pack() != nullptr && (spec.batch_size || spec.pad_batch);
    if (options.fills_rows) options.packed_rows = limits.RowsToFill(items);
    parts_.push_back({SlicesOf(items),
                      IdsOf(items),
                      own.size(),
                      options,
                      {FillOf(own, limits), OldestArrival(items)}});
  }
}

absl::StatusOr<PlannedBatch> StepOrder::PlanFirst(size_t count, const Part& part) const {
  std::vector<ChunkSlice> slices;
  for (size_t left = count; left > 0; left -= slices.back().size()) {
    ChunkSlice& slice = slices.emplace_back(part.samples[slices.size()]);
    slice.end = std::min(slice.end, slice.begin + left);
  }
  Chunk samples = Gather(slices);
  samples.ids = part.ids;
  BW_ASSIGN_OR_RETURN(Plan plan, collator_.MakePlan(samples, part.options));
  return PlannedBatch{{.metadata = std::move(samples.metadata),
                       .num_samples = count,
                       .num_repeats = count - part.num_own,
                       .sample_ids = std::move(samples.ids),
                       .epoch = position_.epoch,
                       .step = position_.index},
                      std::move(plan),
                      std::move(slices),
                      part.facts};
}

StepOrder::Result StepOrder::Run() && {
  Result result;

  for (const Part& part : parts_) {
    absl::StatusOr<PlannedBatch> planned = PlanFirst(part.ids.size(), part);
    if (planned.ok()) {
      for (const Plan::Target& target : planned->plan.targets()) CountPadding(target, result);
      if (max_bytes_) RaiseFill(planned->facts.fill, planned->plan.size_bytes(), *max_bytes_);
      result.ids.AppendRows(part.ids, 0, part.num_own);
      result.batches.push_back(*std::move(planned));
      continue;
    }
    Result failure{.error = planned.status()};
    if (!absl::IsInvalidArgument(failure.error)) return failure;
    const size_t row = LongestPrefix(0, part.ids.size() - 1, [&](size_t count) {
      absl::Status status = PlanFirst(count, part).status();
      if (status.ok()) return true;
      failure.error = std::move(status);
      return false;
    });
    if (row < part.num_own) failure.culprit = {result.batches.size(), row};
    return failure;
  }
  if (parts_.size() == 1) return result;
  for (PlannedBatch& planned : result.batches) planned.batch.step_ids = result.ids;
  return result;
}

}  // namespace batchwire
