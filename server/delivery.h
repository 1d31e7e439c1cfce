// Turns a planned batch into a frame. Outputs are sent from the samples' own memory where they are
// long stretches of it, and are otherwise written to new memory. A GPU's outputs stay there if the
// stream shares memory, and are fetched back if not.
#pragma once

#include <string>

#include "core/wire/frame.h"
#include "server/session/planned_batch.h"

namespace batchwire {

// Returns why this process can't collate on `device`, which is as in Spec.
absl::Status CheckDevice(const std::string& device);

// How a consumer can take its batches.
enum class Delivery : uint8_t {
  kWhole,
  kWithRecipes,
  kShared,  // As in Stream::SharesMemory.
};

// For both, `device` has passed CheckDevice.

// The most host memory that WriteBatch takes. Recipes don't lessen it, as the other consumers of a
// step may not follow them.
size_t BytesToWrite(const PlannedBatch& planned, const std::string& device, Delivery delivery);
absl::StatusOr<Frame> WriteBatch(PlannedBatch planned, const std::string& device,
                                 Delivery delivery);

}  // namespace batchwire
