// Strategies with samples to collate, chosen by an input.
#pragma once

#include "core/collate/plan.h"
#include "core/collate/strategy.h"
#include "core/tensor/chunk.h"
#include "tests/fuzz/harness.h"

namespace batchwire::fuzz {

struct Case {
  // Any kind with any options, some of them invalid. Its plugins have their implementation.
  Strategy strategy;
  Plan::Options options;
  Chunk samples;
};

Case ChooseCase(absl::string_view input);

// A batch of `samples`, with the outputs of their plan.
Batch RunPlan(Plan& plan, const Chunk& samples);

}  // namespace batchwire::fuzz
