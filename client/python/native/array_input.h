#pragma once

#include "client/python/native/numpy.h"
#include "client/python/native/types.h"
#include "core/tensor/strided.h"

namespace batchwire::python {

// In place of the number of a GPU.
inline constexpr int kHost = -1;

struct ArrayInput {
  StridedView view;
  // On a GPU, the view is normal.
  int gpu = kHost;
  // Keeps the elements, the shape and the strides alive.
  nb::object owner;
};

// Looks at an array of any library where it lies. Throws BadValue if it isn't a dense numeric
// tensor on the CPU or, with `allows_gpu`, on a CUDA GPU.
ArrayInput ReadArray(nb::handle array, const TypeInfo& type, bool allows_gpu = false);

// Throws BadValue for a dtype that isn't numeric.
DType NumpyDType(PyArray_Descr* descriptor);

}  // namespace batchwire::python
