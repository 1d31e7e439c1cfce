// Planning a step, which may run users' code, and so is done apart from the session.
#pragma once

#include <optional>
#include <vector>

#include "server/batching/draft.h"
#include "server/batching/limits.h"
#include "server/session/planned_batch.h"

namespace batchwire {

// All that it takes to plan a step. It shares nothing with the session that could change.
class StepOrder {
 public:
  struct Result {
    // By rank, unless there is an error.
    std::vector<PlannedBatch> batches;
    // All their samples, without repeats.
    SampleIds ids;
    // What one consumer of each rank needs to write them. It is for the caller to set.
    size_t output_bytes = 0;
    // Of padded and packed fields: all their bytes, and those of their padding.
    double padded_bytes = 0;
    double padding_bytes = 0;

    absl::Status error;
    // The rank and the row of the sample that is to blame, if one is.
    std::optional<std::pair<size_t, size_t>> culprit;
  };

  StepOrder(const Draft& draft, Position position, const Limits& limits, Collator collator,
            size_t max_scratch_bytes);

  Result Run() &&;

 private:
  struct Part {
    std::vector<ChunkSlice> samples;
    SampleIds ids;
    size_t num_own = 0;
    Plan::Options options;
    PlannedBatch::Facts facts;
  };

  absl::StatusOr<PlannedBatch> PlanFirst(size_t count, const Part& part) const;

  Collator collator_;
  Position position_;
  std::optional<size_t> max_bytes_;
  std::vector<Part> parts_;
};

}  // namespace batchwire
