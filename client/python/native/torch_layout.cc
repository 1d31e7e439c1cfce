#include "client/python/native/torch_layout.h"

#include <malloc.h>

#include <optional>
#include <vector>

namespace batchwire::python {
namespace {

// Not a guarded static: making it runs Python code, which can let another thread ask for it too.
constinit std::optional<TorchLayout> known_layout;

}  // namespace

const TorchLayout& TorchLayout::Get() {
  if (!known_layout) [[unlikely]]
    known_layout = TorchLayout();
  return *known_layout;
}

const TorchLayout* TorchLayout::IfKnown() { return known_layout ? &*known_layout : nullptr; }

TorchLayout::TorchLayout() {
  const nb::object views = Imported("batchwire._inputs", "negation_examples")();
  // The bits that have agreed with is_neg() in every view so far.
  std::vector<uint64_t> agreeing;
  for (const nb::handle view : views) {
    const uint64_t* words = Implementation(view);
    if (reinterpret_cast<uintptr_t>(words) != nb::cast<uintptr_t>(view.attr("_cdata"))) return;
    const size_t count = malloc_usable_size(const_cast<uint64_t*>(words)) / sizeof(uint64_t);
    agreeing.resize(agreeing.empty() ? count : std::min(count, agreeing.size()), UINT64_MAX);
    const bool is_negated = nb::cast<bool>(view.attr("is_neg")());
    for (size_t i = 0; i < agreeing.size(); ++i) agreeing[i] &= is_negated ? words[i] : ~words[i];
  }
  int num_bits = 0;
  for (size_t i = 0; i < agreeing.size(); ++i) {
    num_bits += std::popcount(agreeing[i]);
    if (agreeing[i] != 0) negation_word_ = i;
  }
  if (num_bits == 1) negation_mask_ = agreeing[negation_word_];

  const nb::object view = views[0];
  const auto storage = nb::cast<uintptr_t>(view.attr("untyped_storage")().attr("_cdata"));
  if (Implementation(view)[kFirstMember] == storage) type_with_storage_ = view.type();
}

}  // namespace batchwire::python
