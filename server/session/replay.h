// Forming a step again, for the ranks that had not got it when the server was lost.
#pragma once

#include "server/batching/draft.h"
#include "server/session/intake.h"

namespace batchwire {

// The record of a step, without what the journal adds.
StepRecord Describe(const Draft& draft, Position position, SampleIds ids, const Limits& limits);

// The producers that have yet to send a sample of that step, in order.
std::vector<uint32_t> AwaitedFor(const StepRecord& record, const Intake& intake);

// Takes the step's samples from the intake, once no producer is awaited.
absl::StatusOr<Draft> Redraft(const StepRecord& record, const Spec& spec, Intake& intake);

}  // namespace batchwire
