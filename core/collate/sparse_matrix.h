// One sample's sparse tensor: reading it, checking it, and changing its order.
#pragma once

#include "core/base/status_macros.h"
#include "core/collate/field.h"
#include "core/tensor/integers.h"

namespace batchwire {

// data.proto describes each, under the same number.
enum class SparseLayout : uint8_t { kCoo = 1, kCsr, kCsc, kSorted };

// The axis that a layout's entries are sorted by, or for COO would be.
constexpr size_t MajorAxis(SparseLayout layout) { return layout == SparseLayout::kCsc ? 1 : 0; }
constexpr Part IndexPart(size_t axis) { return axis == 0 ? Part::kRow : Part::kCol; }
constexpr Part PointerPart(size_t axis) { return axis == 0 ? Part::kRowptr : Part::kColptr; }

inline Path PartPath(const Path& tensor, Part part) { return tensor.Child(PathSegment::Of(part)); }

// Views, of which those that are derived live in a plan's scratch memory.
struct SparseMatrix {
  std::optional<Indices>& operator[](Part part) { return parts[static_cast<size_t>(part)]; }
  const std::optional<Indices>& operator[](Part part) const {
    return parts[static_cast<size_t>(part)];
  }

  // Gives `part` new memory, for the caller to fill.
  template <typename T = int64_t>
  absl::StatusOr<absl::Span<T>> Allocate(Part part, size_t count, Plan& plan) {
    BW_ASSIGN_OR_RETURN(std::byte * memory, plan.Scratch(count * sizeof(T)));
    (*this)[part] = {memory, count, DTypeOf<T>()};
    return absl::MakeSpan(reinterpret_cast<T*>(memory), count);
  }
  // Each makes the part from the other, if it is missing. Pointers need entries sorted by `axis`.
  absl::Status DeriveIndex(size_t axis, Plan& plan);
  absl::Status DerivePointers(size_t axis, Plan& plan);

  // Sorts the entries by `axis` and then the other, unless the layout has them by `axis` already.
  absl::Status SortBy(size_t axis, Plan& plan);
  // Keeps the entries at the places in `order`, with their rows, columns and values alone.
  absl::Status Select(absl::Span<const int64_t> order, Plan& plan);

  SparseLayout layout = SparseLayout::kCoo;
  std::array<int64_t, 2> size = {};
  size_t num_entries = 0;
  // Int32 if all samples have that in all parts. Derived parts may be int64 all the same.
  DType index_dtype = DType::kInt64;
  std::array<std::optional<Indices>, static_cast<size_t>(Part::kNodeCount)> parts;
  const std::byte* values = nullptr;
  size_t entry_bytes = 0;
};

// Whether a count for each of `extent` rows would take memory out of all proportion to the entries.
constexpr bool IsVerySparse(int64_t extent, size_t num_entries) {
  return std::cmp_greater(extent, 8 * num_entries);
}

// Calls `visit` with `bytes`: as a constant if it is a common size, so that a copy is one move.
void VisitEntrySize(size_t bytes, auto visit) {
  if (bytes == 4) return visit(std::integral_constant<size_t, 4>());
  if (bytes == 8) return visit(std::integral_constant<size_t, 8>());
  visit(bytes);
}

// Reads every sample, with `values` if the field has them. Unless the plan only measures, every
// index is checked, and an error names the sample and the part.
absl::StatusOr<std::vector<SparseMatrix>> ReadSparse(const SparseField& field, const Field* values,
                                                     Plan& plan);

// The places of `keys`, which are below `limit`, in a stable ascending order.
std::vector<int64_t> OrderOf(Indices keys, int64_t limit);

}  // namespace batchwire
