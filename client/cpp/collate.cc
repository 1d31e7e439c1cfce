#include "client/cpp/collate.h"

#include "core/base/status_macros.h"
#include "core/execute/cpu.h"
#include "core/execute/gpu.h"

namespace batchwire {
namespace {

// The column keeps the samples' own bytes alive.
Column ShareMetadata(absl::Span<const Sample> samples) {
  ColumnBuilder builder;
  std::vector<Buffer> owners;
  for (const Sample& sample : samples) {
    const Buffer& encoded = sample.encoded_metadata();
    if (encoded.size() == 0) continue;
    owners.reserve(samples.size());
    owners.push_back(encoded);
    builder.Borrow(&sample - samples.data(),
                   {DType::kValue, {static_cast<int64_t>(encoded.size())}, encoded.data()});
  }
  if (owners.empty()) return {};
  Column column = builder.Finish(samples.size());
  column.buffer = Buffer(std::make_shared<std::vector<Buffer>>(std::move(owners)), nullptr, 0);
  return column;
}

}  // namespace

absl::StatusOr<Batch> Collate(absl::Span<const Sample> samples, const Strategy& strategy,
                              const std::string& device) {
  BW_ASSIGN_OR_RETURN(Device * gpu, OpenDevice(device));
  BW_ASSIGN_OR_RETURN(const Collator collator, Collator::Create(strategy));
  ChunkBuilder builder(samples.size());
  for (const Sample& sample : samples) {
    if (const auto& fault = sample.fault())
      return SampleError(builder.next_sequence(), fault->path, fault->problem);
    BW_RETURN_IF_ERROR(builder.Add(sample.Views(true)));
  }
  Chunk chunk = builder.Finish();
  BW_ASSIGN_OR_RETURN(Plan plan, collator.MakePlan(chunk));
  BW_ASSIGN_OR_RETURN(std::vector<Output> outputs,
                      gpu != nullptr ? Execute(plan, *gpu) : Execute(plan));
  return Batch{.outputs = std::move(outputs),
               .metadata = ShareMetadata(samples),
               .num_samples = chunk.num_samples,
               .sample_ids = chunk.ids};
}

v1::Value MetadataAt(const Batch& batch, size_t index) {
  v1::Value value;
  if (batch.metadata.runs.empty()) return value;
  const TensorView encoded = batch.metadata[index];
  // Only values that parse are accepted into a batch.
  std::ignore = value.ParseFromArray(encoded.data, static_cast<int>(encoded.size_bytes()));
  return value;
}

}  // namespace batchwire
