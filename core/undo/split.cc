#include <functional>

#include "absl/strings/str_format.h"
#include "core/base/status_macros.h"
#include "core/collate/collator.h"
#include "core/execute/cpu.h"
#include "core/execute/upload.h"
#include "core/tensor/integers.h"
#include "core/undo/placement.h"
#include "core/undo/undo.h"

namespace batchwire {
namespace {

// The entries for samples [begin, end) of `values`, which has equally many for each of `count`.
std::vector<int64_t> EntriesOf(const std::vector<int64_t>& values, size_t count, size_t begin,
                               size_t end) {
  const absl::Span<const int64_t> part = absl::MakeConstSpan(values).subspan(
      values.size() / count * begin, values.size() / count * (end - begin));
  return {part.begin(), part.end()};
}

absl::StatusOr<Column> CopyRows(const Column& source, size_t begin, size_t end) {
  Column rows(source.path);
  if (!source.runs.empty()) rows.AppendRows(source, begin, end);
  return CopyColumn(rows);
}

absl::StatusOr<Output> SliceOutput(const Output& output, size_t count, size_t begin, size_t end) {
  Output slice{.kind = output.kind, .entry_depth = output.entry_depth};
  if (output.kind == Output::Kind::kList) {
    BW_ASSIGN_OR_RETURN(slice.values, CopyRows(output.values, begin, end));
    return slice;
  }
  const Placement& whole = output.placement;
  Placement& own =
      slice.placement = {whole.kind, whole.axis, EntriesOf(whole.extents, count, begin, end),
                         EntriesOf(whole.shifts, count, begin, end)};
  std::vector<int64_t> first_shifts = EntriesOf(whole.shifts, count, begin, begin + 1);
  // Shifts wrap, as the values that they are added to do.
  for (size_t i = 0; i < own.shifts.size(); ++i) {
    own.shifts[i] =
        static_cast<int64_t>(static_cast<uint64_t>(own.shifts[i]) -
                             static_cast<uint64_t>(first_shifts[i % first_shifts.size()]));
  }

  Window window(output.tensor());
  const auto first = static_cast<int64_t>(begin);
  const auto size = static_cast<int64_t>(end - begin);
  if (whole.kind == Placement::Kind::kJoined) {
    window.Narrow(whole.axis, std::reduce(whole.extents.begin(), whole.extents.begin() + first),
                  std::reduce(own.extents.begin(), own.extents.end()));
  } else if (whole.kind == Placement::Kind::kOffsets) {
    window.Narrow(0, first, size + 1);
    first_shifts = {Indices{window.data}[0]};
  } else if (whole.kind != Placement::Kind::kNone) {
    window.Narrow(whole.kind == Placement::Kind::kStacked ? whole.axis : 0, first, size);
  }
  ColumnBuilder layout(output.path());
  layout.Describe(0, window.dtype, window.shape);
  slice.values = layout.Finish(1);
  const size_t bytes = window.tensor().size_bytes();
  if (bytes > 0 && first_shifts.empty() && window.view().IsNormal()) {
    slice.values.Attach(
        output.values.buffer.Slice(window.data - output.values.buffer.data(), bytes));
    return slice;
  }
  BW_ASSIGN_OR_RETURN(Buffer copy, Buffer::Allocate(bytes));
  WriteUnshifted(window, first_shifts, copy.data());
  slice.values.Attach(std::move(copy));
  return slice;
}

// Whether Pack made it, so that it depends on which samples share a batch.
bool IsPacked(const Output& output) {
  const Placement::Kind kind = output.placement.kind;
  return kind == Placement::Kind::kPacked || output.is_hidden() ||
         (output.kind == Output::Kind::kGenerated && kind == Placement::Kind::kNone);
}

bool IsSparse(const Output& output) {
  return output.kind != Output::Kind::kList && output.path().IsSparsePart();
}

// Samples that can't be sliced out of their outputs, and how to collate them anew.
struct Recollation {
  std::shared_ptr<const Chunk> samples;
  Collator collator;
  // Which of the new outputs to take.
  bool (*is_wanted)(const Output&);
};

absl::StatusOr<Recollation> RecollateSparse(const Batch& batch, const Output& layout) {
  Chunk samples{batch.num_samples, batch.sample_ids};
  BW_RETURN_IF_ERROR(UnbatchSparse(batch, layout, samples.columns));
  const int dim = layout.placement.axis;
  BW_ASSIGN_OR_RETURN(
      Collator collator,
      Collator::Create({dim == Placement::kDiagonal ? SparseCat{} : SparseCat{dim}}));
  return Recollation{std::make_shared<const Chunk>(std::move(samples)), std::move(collator),
                     IsSparse};
}

absl::StatusOr<Batch> SliceBatch(const Batch& batch, absl::Span<const Recollation> recollations,
                                 size_t begin, size_t end) {
  const size_t first_repeat = batch.num_samples - batch.num_repeats;
  Batch part{.num_samples = end - begin,
             .num_repeats = end - std::clamp(first_repeat, begin, end),
             .epoch = batch.epoch,
             .step = batch.step};
  part.sample_ids.AppendRows(batch.sample_ids, begin, end);
  BW_ASSIGN_OR_RETURN(part.metadata, CopyRows(batch.metadata, begin, end));
  for (const Output& output : batch.outputs) {
    if (IsPacked(output) || IsSparse(output)) continue;
    BW_ASSIGN_OR_RETURN(part.outputs.emplace_back(),
                        SliceOutput(output, batch.num_samples, begin, end));
  }
  for (const auto& [samples, collator, is_wanted] : recollations) {
    const Chunk rows = Gather({{samples, begin, end}});
    BW_ASSIGN_OR_RETURN(Plan plan, collator.MakePlan(rows));
    BW_ASSIGN_OR_RETURN(std::vector<Output> outputs, Execute(plan));
    std::erase_if(outputs, std::not_fn(is_wanted));
    std::ranges::move(outputs, std::back_inserter(part.outputs));
  }
  return part;
}

absl::StatusOr<std::vector<Batch>> SplitFromGpu(const Batch& batch, const Strategy& strategy,
                                                size_t parts, bool even) {
  BW_ASSIGN_OR_RETURN(const Batch on_host, Download(batch));
  BW_ASSIGN_OR_RETURN(std::vector<Batch> batches, Split(on_host, strategy, parts, even));
  for (Batch& part : batches) {
    BW_ASSIGN_OR_RETURN(part, Uploader(DeviceOf(batch)).Upload(std::move(part)));
  }
  return batches;
}

}  // namespace

absl::StatusOr<std::vector<Batch>> Split(const Batch& batch, const Strategy& strategy, size_t parts,
                                         bool even) {
  const size_t count = batch.num_samples;
  if (parts == 0)
    return absl::InvalidArgumentError("cannot split into 0 parts; ask for at least 1");
  if (even && count > parts && count % parts != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d samples don't divide into %d equal parts; choose another number, or "
                        "allow uneven parts with even=False",
                        count, parts));
  }
  if (DeviceOf(batch) != nullptr) return SplitFromGpu(batch, strategy, parts, even);
  BW_RETURN_IF_ERROR(CheckPlacements(batch));
  std::vector<Recollation> recollations;
  if (std::ranges::any_of(batch.outputs, IsPacked)) {
    BW_ASSIGN_OR_RETURN(Chunk samples, Unbatch(batch));
    BW_ASSIGN_OR_RETURN(Collator collator, Collator::Create(strategy));
    recollations.push_back(
        {std::make_shared<const Chunk>(std::move(samples)), std::move(collator), IsPacked});
  }
  for (const Output& output : batch.outputs) {
    if (output.placement.kind != Placement::Kind::kSparse) continue;
    BW_ASSIGN_OR_RETURN(Recollation sparse, RecollateSparse(batch, output));
    recollations.push_back(std::move(sparse));
  }

  parts = std::min(parts, count);
  std::vector<Batch> batches;
  for (size_t begin = 0; begin < count; begin += batches.back().num_samples) {
    const size_t size = count / parts + (batches.size() < count % parts ? 1 : 0);
    BW_ASSIGN_OR_RETURN(Batch part, SliceBatch(batch, recollations, begin, begin + size));
    batches.push_back(std::move(part));
  }
  return batches;
}

}  // namespace batchwire
