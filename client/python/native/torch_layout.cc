#include "client/python/native/torch_layout.h"

#include <malloc.h>

#include <algorithm>
#include <vector>

namespace batchwire::python {
namespace {

bool HasItems(nb::handle sequence, ShapeView items) {
  return std::ranges::equal(nb::tuple(sequence), items, {},
                            [](nb::handle item) { return nb::cast<int64_t>(item); });
}

uintptr_t AddressOf(nb::handle object) { return nb::cast<uintptr_t>(object.attr("_cdata")); }

}  // namespace

// Not a guarded static: it runs Python code, which can let another thread ask for it too.
const TorchLayout& TorchLayout::Learn() {
  TorchLayout layout;
  layout.tensor_type_ = *Imported("torch", "Tensor");
  const nb::list examples(Imported("batchwire._inputs", "torch_examples")());
  layout.can_look_ = layout.FindMembers(examples);
  for (const nb::handle example : examples)
    layout.can_look_ = layout.can_look_ && layout.AgreesWith(example);
  if (known_ == nullptr) known_ = new TorchLayout(layout);
  return *known_;
}

// The keys are the word with the one bit that tells the negated examples from the others.
bool TorchLayout::FindMembers(nb::handle examples) {
  if (reinterpret_cast<uintptr_t>(Implementation(examples[0])) != AddressOf(examples[0]))
    implementation_word_ = 1;
  std::vector<uint64_t> agreeing;
  for (const nb::handle example : examples) {
    const uint64_t* words = Implementation(example);
    if (!example.type().is(tensor_type_) ||
        reinterpret_cast<uintptr_t>(words) != AddressOf(example))
      return false;
    const size_t count = malloc_usable_size(const_cast<uint64_t*>(words)) / sizeof(uint64_t);
    agreeing.resize(agreeing.empty() ? count : std::min(count, agreeing.size()), UINT64_MAX);
    const bool is_negated = nb::cast<bool>(example.attr("is_neg")());
    for (size_t i = 0; i < agreeing.size(); ++i) agreeing[i] &= is_negated ? words[i] : ~words[i];
  }
  constexpr size_t kKeysWord = offsetof(Members, keys) / sizeof(uint64_t);
  int num_bits = 0;
  for (size_t i = kKeysWord; i < agreeing.size(); ++i) {
    if (agreeing[i] == 0) continue;
    num_bits += std::popcount(agreeing[i]);
    members_word_ = i - kKeysWord;
    negation_key_ = agreeing[i];
  }
  return num_bits == 1;
}

bool TorchLayout::AgreesWith(nb::handle example) {
  if (IsNegated(example)) return true;
  const Members& members = MembersOf(example);
  const nb::str name(nb::repr(example.attr("dtype")).attr("removeprefix")("torch."));
  const std::optional<DType> dtype = NumericDTypeNamed(name.c_str());
  const auto storage = reinterpret_cast<uintptr_t>(StorageIn(example));
  if (!dtype || members.dtype >= dtypes_.size() ||
      storage != AddressOf(example.attr("untyped_storage")()))
    return false;
  // The first example of its kind says what these are, and later ones must agree.
  uint64_t& keys = plain_keys_[nb::cast<bool>(example.attr("is_inference")()) ? 1 : 0];
  if (keys == 0) keys = members.keys;
  if (!dtypes_[members.dtype]) dtypes_[members.dtype] = dtype;
  StridedView view;
  return Look(example, view) && view.dtype == dtype &&
         reinterpret_cast<uintptr_t>(view.data) ==
             nb::cast<uintptr_t>(example.attr("data_ptr")()) &&
         HasItems(example.attr("shape"), view.shape) &&
         HasItems(example.attr("stride")(), {view.strides, view.shape.size()});
}

}  // namespace batchwire::python
