// Runs plans on the CPU.
#pragma once

#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "core/collate/plan.h"

namespace batchwire {

using Allocator = absl::StatusOr<Buffer> (*)(size_t size);

// Writes each of the plan's outputs to the memory of the same index, passing over those whose
// memory is null. Large plans run on several threads.
void Execute(const Plan& plan, absl::Span<std::byte* const> destinations);

// Runs the plan into memory from `allocate`, and moves its outputs out of it. With no allocator
// they are in the process's pool, and may be the very memory that the plan computed them in.
absl::StatusOr<std::vector<Output>> Execute(Plan& plan, Allocator allocate = nullptr);

// Where an output is no more than large stretches of the samples' memory put end to end: those
// stretches. A sender can pass them on as they are, and never write the output at all.
std::optional<std::vector<absl::Span<const std::byte>>> AsStretches(const Plan& plan,
                                                                    const Plan::Target& target);

}  // namespace batchwire
