#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "client/python/native/python.h"
#include "core/tensor/strided.h"

namespace batchwire::python {

// Reads torch's C++ objects where they lie, as asking torch takes about a third of the time of
// collating small samples. None of their layout is promised, so it is used only if it gives what
// torch says about each of some examples, and only for tensors of the same kind as those.
class TorchLayout {
 public:
  // Torch must have been imported.
  static const TorchLayout& Get() { return known_ != nullptr ? *known_ : Learn(); }
  // Null before the first Get. It runs no Python code.
  static const TorchLayout* IfKnown() { return known_; }

  // Returns false for all but a dense tensor on the CPU that is just what its memory holds. The
  // shape and strides lie in the tensor.
  bool Look(nb::handle tensor, StridedView& view) const {
    if (!can_look_) return false;
    const Members& members = MembersOf(tensor);
    if (!IsPlain(members) || members.rank > members.sizes.size() || members.dtype >= dtypes_.size())
      return false;
    const std::optional<DType> dtype = dtypes_[members.dtype];
    const std::byte* elements = ElementsIn(StorageIn(tensor));
    if (!dtype || elements == nullptr) return false;
    view.dtype = *dtype;
    view.shape = ShapeView(members.sizes.data(), members.rank);
    view.strides = members.strides.data();
    view.stride_unit = static_cast<int64_t>(ElementSize(*dtype));
    view.data = elements + members.offset * view.stride_unit;
    return true;
  }

  // Whether it is a lazily negated view, which DLPack doesn't say.
  bool IsNegated(nb::handle tensor) const {
    return can_look_ ? (MembersOf(tensor).keys & negation_key_) != 0
                     : nb::cast<bool>(tensor.attr("is_neg")());
  }

  // Whether its storage was resized to nothing. DLPack then gives its offset as an address.
  bool IsFreed(nb::handle tensor) const {
    return can_look_ && StorageIn(tensor) != nullptr && ElementsIn(StorageIn(tensor)) == nullptr;
  }

  // A plain tensor's storage, or else null.
  const void* StorageOf(nb::handle object) const {
    return can_look_ && object.type().is(tensor_type_) && IsPlain(MembersOf(object))
               ? StorageIn(object)
               : nullptr;
  }
  static const std::byte* ElementsIn(const void* storage) {
    return static_cast<const std::byte* const*>(storage)[kFirstMember];
  }

 private:
  // The last members of c10::TensorImpl.
  struct Members {
    size_t rank;
    std::array<int64_t, 5> sizes;
    std::array<int64_t, 5> strides;
    int64_t offset;
    int64_t num_elements;
    uint16_t dtype;
    // Its device and layout, and all that makes it more than its memory, such as negation.
    uint64_t keys;
  };

  // In words: after a pointer to virtual functions, and reference counts.
  static constexpr size_t kFirstMember = 2;

  static const TorchLayout& Learn();
  bool FindMembers(nb::handle examples);
  bool AgreesWith(nb::handle example);

  const uint64_t* Implementation(nb::handle tensor) const {
    return reinterpret_cast<const uint64_t* const*>(tensor.ptr() + 1)[implementation_word_];
  }
  const void* StorageIn(nb::handle tensor) const {
    return std::bit_cast<const void*>(Implementation(tensor)[kFirstMember]);
  }
  const Members& MembersOf(nb::handle tensor) const {
    return *reinterpret_cast<const Members*>(Implementation(tensor) + members_word_);
  }

  bool IsPlain(const Members& members) const {
    return members.keys == plain_keys_[0] || members.keys == plain_keys_[1];
  }

  static constinit inline const TorchLayout* known_ = nullptr;

  bool can_look_ = false;
  // In a tensor's Python object, after its head. Older versions have a flag there first.
  size_t implementation_word_ = 0;
  size_t members_word_ = 0;
  uint64_t negation_key_ = 0;
  // Outside inference mode, and in it.
  std::array<uint64_t, 2> plain_keys_ = {};
  std::array<std::optional<DType>, 64> dtypes_ = {};
  nb::handle tensor_type_;
};

}  // namespace batchwire::python
