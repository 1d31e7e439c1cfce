#pragma once

#include <bit>
#include <cstdint>

#include "client/python/native/python.h"

namespace batchwire::python {

// Where things lie in torch's C++ objects. It is found by comparing them with what torch says about
// some examples, and whatever isn't found in that way goes unused.
class TorchLayout {
 public:
  // Torch must have been imported.
  static const TorchLayout& Get();
  // Null before the first Get. It runs no Python code.
  static const TorchLayout* IfKnown();

  // Whether it is a lazily negated view, which DLPack doesn't say. Tensor.is_neg() costs more than
  // all the rest of reading a small tensor, and gives up the GIL each time.
  bool IsNegated(nb::handle tensor) const {
    if (negation_mask_ == 0) [[unlikely]]
      return nb::cast<bool>(tensor.attr("is_neg")());
    return (Implementation(tensor)[negation_word_] & negation_mask_) != 0;
  }

  // For fetching ahead: a plain tensor's storage, or else null.
  const void* const* StorageOf(nb::handle object) const {
    if (!object.type().is(type_with_storage_)) return nullptr;
    return std::bit_cast<const void* const*>(Implementation(object)[kFirstMember]);
  }
  static const void* ElementsIn(const void* const* storage) { return storage[kFirstMember]; }

 private:
  // After a pointer to virtual functions, and reference counts.
  static constexpr size_t kFirstMember = 2;

  TorchLayout();

  // The first member of a tensor's Python object.
  static const uint64_t* Implementation(nb::handle tensor) {
    return *reinterpret_cast<const uint64_t* const*>(tensor.ptr() + 1);
  }

  size_t negation_word_ = 0;
  uint64_t negation_mask_ = 0;
  nb::handle type_with_storage_;
};

}  // namespace batchwire::python
