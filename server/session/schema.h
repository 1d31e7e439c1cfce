#pragma once

#include <memory>

#include "core/collate/collator.h"
#include "server/session/size_limits.h"

namespace batchwire {

// Catches bad samples on arrival, by planning them beside the first good one. So whether a sample
// is accepted doesn't depend on where batches happen to be cut.
class Schema {
 public:
  struct Verdict {
    // How many leading samples are good.
    size_t num_accepted = 0;
    // What is wrong with the next, if there is one.
    absl::Status error;
  };

  Schema(Collator collator, SizeLimits limits, size_t max_scratch_bytes)
      : collator_(std::move(collator)), limits_(limits), max_scratch_bytes_(max_scratch_bytes) {}

  // The first good sample's fields, dtypes and shapes, without its large values, or null.
  const std::shared_ptr<const Chunk>& model() const { return model_; }
  bool has_model() const { return model_ != nullptr; }
  // Takes the model of an earlier session, unless that could not be collated.
  absl::Status Adopt(std::shared_ptr<const Chunk> model);
  Verdict Check(const ChunkSlice& samples);

 private:
  absl::Status CheckFirst(size_t count, const ChunkSlice& samples) const;

  Collator collator_;
  SizeLimits limits_;
  size_t max_scratch_bytes_;
  std::shared_ptr<const Chunk> model_;
  bool last_was_clean_ = true;
};

}  // namespace batchwire
