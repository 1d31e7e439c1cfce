// Samples that suit some strategy, and are then damaged in a few places.
#pragma once

#include "core/tensor/chunk.h"
#include "tests/fuzz/harness.h"

namespace batchwire::fuzz {

// One of a few paths, most of which mean something to some strategy.
Path ChoosePath(Choices& choices);
// Mostly a numeric one.
DType ChooseDType(Choices& choices);

// Up to five small samples, with valid shapes. Only empty tensors have large extents.
Chunk ChooseSamples(Choices& choices);

}  // namespace batchwire::fuzz
