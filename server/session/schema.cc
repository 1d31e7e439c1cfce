#include "server/session/schema.h"

#include "core/base/status_macros.h"
#include "core/progress/history.h"
#include "server/batching/prefix.h"

namespace batchwire {
namespace {

std::shared_ptr<const Chunk> OutlineOfFirst(const ChunkSlice& samples) {
  Chunk outline = Gather({{samples.chunk, samples.begin, samples.begin + 1}});
  outline.metadata = {};
  for (Column& column : outline.columns) {
    ColumnBuilder layout(column.path);
    const TensorView value = column[0];
    if (value.size_bytes() <= kLargestOutlined && layout.Reserve(value.size_bytes()).ok()) {
      layout.Copy(0, value);
    } else {
      layout.Describe(0, value.dtype, value.shape);
    }
    column = layout.Finish(1);
  }
  return std::make_shared<const Chunk>(std::move(outline));
}

}  // namespace

absl::Status Schema::Adopt(std::shared_ptr<const Chunk> model) {
  if (const absl::Status status = CheckFirst(1, {model, 0, 1}); !status.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the samples of the state to resume from don't suit this spec (",
                     status.message(), "); use the strategy that it was saved with"));
  }
  model_ = std::move(model);
  return absl::OkStatus();
}

Schema::Verdict Schema::Check(const ChunkSlice& samples) {
  Verdict verdict{.num_accepted = samples.size()};
  // Where bad samples are common, planning all the rest after each would take quadratic time.
  if (!last_was_clean_ || !CheckFirst(samples.size(), samples).ok()) {
    verdict.num_accepted = LongestPrefix(0, samples.size(), [&](size_t count) {
      absl::Status status = CheckFirst(count, samples);
      if (status.ok()) return true;
      verdict.error = std::move(status);
      return false;
    });
  }
  last_was_clean_ = verdict.error.ok();
  if (model_ == nullptr && verdict.num_accepted > 0) model_ = OutlineOfFirst(samples);
  return verdict;
}

absl::Status Schema::CheckFirst(size_t count, const ChunkSlice& samples) const {
  const std::array<ChunkSlice, 2> slices = {
      {{model_, 0, 1}, {samples.chunk, samples.begin, samples.begin + count}}};
  BW_RETURN_IF_ERROR(limits_.CheckSamples(slices.back()));
  const Chunk together = Gather(absl::MakeConstSpan(slices).subspan(model_ == nullptr ? 1 : 0));
  return collator_.MakePlan(together, {Plan::Mode::kCheck, max_scratch_bytes_}).status();
}

}  // namespace batchwire
