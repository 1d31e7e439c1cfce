// Reading batches and unbatched samples in tests.
#pragma once

#include <stdexcept>

#include "client/cpp/collate.h"
#include "tests/support/matchers.h"

namespace batchwire {

inline constexpr absl::StatusCode kInvalid = absl::StatusCode::kInvalidArgument;

using Int64s = std::vector<int64_t>;

// Null if the samples have no such field.
inline const Column* FindColumn(const Chunk& samples, absl::string_view dotted) {
  const auto found = std::ranges::find(samples.columns, dotted,
                                       [](const Column& column) { return column.path.ToString(); });
  return found == samples.columns.end() ? nullptr : &*found;
}

// The size that planning in `mode` finds for the batch.
inline absl::StatusOr<size_t> PlannedSize(absl::Span<const Sample> samples,
                                          const Strategy& strategy, Plan::Mode mode) {
  ChunkBuilder builder;
  for (const Sample& sample : samples)
    EXPECT_EQ(builder.Add(sample.Views(/*outlives_chunk=*/false)), absl::OkStatus());
  const Chunk chunk = builder.Finish();
  const absl::StatusOr<Plan> plan = Must(Collator::Create(strategy)).MakePlan(chunk, {mode});
  if (!plan.ok()) return plan.status();
  return plan->size_bytes();
}

template <typename T = int64_t>
std::vector<T> ValuesAt(const Batch& batch, const std::string& dotted) {
  const Output* output = batch.Find(dotted);
  if (output == nullptr) throw std::out_of_range("the batch lacks " + dotted);
  return ValuesOf<T>(output->tensor());
}

template <typename T = int64_t>
std::vector<T> ValuesAt(const Chunk& samples, const std::string& dotted, size_t row) {
  const Column* column = FindColumn(samples, dotted);
  if (column == nullptr) throw std::out_of_range("the samples lack " + dotted);
  return ValuesOf<T>((*column)[row]);
}

}  // namespace batchwire
