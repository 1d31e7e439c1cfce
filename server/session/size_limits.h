#pragma once

#include "absl/status/status.h"
#include "core/base/limits.h"
#include "core/tensor/chunk.h"

namespace batchwire {

// How large a server lets samples and batches be. Errors name the flag that sets each.
struct SizeLimits {
  // Returns InvalidArgument for the first sample that is over a limit.
  absl::Status CheckSamples(const ChunkSlice& samples) const;
  absl::Status CheckBatch(size_t bytes) const;

  size_t sample_bytes = 16 * kGiB;
  size_t batch_bytes = 64 * kGiB;
  size_t metadata_bytes = kGiB;
  // These three can only be lowered.
  size_t fields = kMaxFields;
  size_t rank = kMaxRank;
  size_t nesting = kMaxNesting;
};

}  // namespace batchwire
