#include "client/python/native/prefetch.h"

#include <algorithm>
#include <array>
#include <utility>

#include "client/python/native/numpy.h"
#include "client/python/native/torch_layout.h"

namespace batchwire::python {
namespace {

void PrefetchLines(const void* start, size_t count) {
  for (size_t i = 0; i < count; ++i) __builtin_prefetch(static_cast<const char*>(start) + 64 * i);
}

// The first member is a NumPy array's elements, and a torch tensor's C++ object. Whatever else it
// may be, fetching it does no harm.
void PrefetchContents(PyObject* object) {
  if (PyDict_CheckExact(object)) {
    PrefetchLines(reinterpret_cast<PyDictObject*>(object)->ma_keys, 3);
  } else if (PyArray_CheckExact(object) ||
             (PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE) != 0 &&
              Py_TYPE(object)->tp_basicsize > Py_ssize_t{sizeof(PyObject)})) {
    PrefetchLines(*reinterpret_cast<void**>(object + 1), 4);
  }
}

// The CPU fetches ahead by itself through small samples that were made one after another.
bool NeedNoHelp(absl::Span<PyObject* const> samples, size_t bytes_each) {
  constexpr size_t kNear = 512;
  const auto distance = std::abs(reinterpret_cast<intptr_t>(samples.back()) -
                                 reinterpret_cast<intptr_t>(samples.front()));
  return bytes_each < kNear && std::cmp_less(distance, kNear * samples.size());
}

void PrefetchElements(absl::Span<PyObject* const> objects) {
  const TorchLayout* torch = TorchLayout::IfKnown();
  if (torch == nullptr) return;
  for (PyObject* object : objects) {
    if (const void* storage = torch->StorageOf(object)) PrefetchLines(storage, 2);
  }
  for (PyObject* object : objects) {
    if (const void* storage = torch->StorageOf(object))
      PrefetchLines(TorchLayout::ElementsIn(storage), 4);
  }
}

}  // namespace

void PrefetchSamples(absl::Span<PyObject* const> samples, size_t bytes_each) {
  if (samples.empty() || NeedNoHelp(samples, bytes_each)) return;
  std::array<PyObject*, 512> objects;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  size_t count = 0;
  const auto add = [&](PyObject* object) {
    __builtin_prefetch(object);
    if (count < objects.size()) objects[count++] = object;
  };
  std::ranges::for_each(samples, add);
  for (size_t begin = 0, end = count; begin < end; begin = std::exchange(end, count)) {
    const absl::Span<PyObject* const> level(&objects[begin], end - begin);
    std::ranges::for_each(level, PrefetchContents);
    for (PyObject* object : level) {
      if (PyTuple_CheckExact(object))
        std::for_each_n(PySequence_Fast_ITEMS(object), PyTuple_GET_SIZE(object), add);
      if (!PyDict_CheckExact(object)) continue;
      PyObject* value = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(object, &position, nullptr, &value) != 0;)
        add(value);
    }
  }
  PrefetchElements({objects.data(), count});
}

}  // namespace batchwire::python
