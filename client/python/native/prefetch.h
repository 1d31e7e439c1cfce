#pragma once

#include "absl/types/span.h"
#include "client/python/native/python.h"

namespace batchwire::python {

// Brings the first few hundred objects in these samples into the CPU's caches. Reading a small
// sample is a chain of cache misses, and going level by level across samples lets them overlap.
void PrefetchSamples(absl::Span<PyObject* const> samples, size_t bytes_each);

}  // namespace batchwire::python
