#pragma once

#include <vector>

#include "core/collate/plan.h"
#include "core/progress/history.h"

namespace batchwire {

// A batch that is planned, but not yet written.
struct PlannedBatch {
  // For the metrics.
  struct Facts {
    // The largest share that it takes of batch_size, max_tokens or max_bytes.
    std::optional<double> fill;
    absl::Time oldest_arrival;
    absl::Duration planning_time;
  };
  // What writing and sending it takes, beyond the outputs.
  size_t overhead_bytes() const { return plan.Footprint() + 2 * batch.metadata.size_bytes(); }

  // One that writes the same batch again.
  PlannedBatch Clone() const {
    Column metadata;
    metadata.AppendRows(batch.metadata, 0, batch.metadata.num_rows());
    return {{{},
             std::move(metadata),
             batch.num_samples,
             batch.num_repeats,
             batch.sample_ids,
             batch.epoch,
             batch.step,
             batch.step_ids},
            plan.Clone(),
            samples,
            facts};
  }

  Batch batch;  // With no outputs, and metadata that points into `samples`.
  Plan plan;
  std::vector<ChunkSlice> samples;
  Facts facts;
  History::Record record;  // Set as it leaves the outbox.
};

}  // namespace batchwire
