#pragma once

#include "absl/types/span.h"
#include "client/python/native/python.h"

namespace batchwire::python {

// Brings the first few hundred objects in these samples into the CPU's caches. Reading a small
// sample is a chain of cache misses, and going level by level across samples lets them overlap.
void PrefetchSamples(absl::Span<PyObject* const> samples, size_t bytes_each);

// Fetches the objects that an instance of a class with only __slots__ refers to.
inline void PrefetchSlots(PyObject* object) {
  const size_t count = (Py_TYPE(object)->tp_basicsize - sizeof(PyObject)) / sizeof(PyObject*);
  for (size_t i = 0; i < count; ++i)
    __builtin_prefetch(reinterpret_cast<PyObject**>(object + 1)[i]);
}

}  // namespace batchwire::python
