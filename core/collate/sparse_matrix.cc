#include "core/collate/sparse_matrix.h"

#include "absl/strings/str_format.h"
#include "core/base/parallel.h"
#include "core/base/status_macros.h"

namespace batchwire {
namespace {

constexpr std::array kIndexParts = {Part::kRow,     Part::kCol,      Part::kRowptr,
                                    Part::kColptr,  Part::kRowcount, Part::kColcount,
                                    Part::kCsr2csc, Part::kCsc2csr};

bool Allows(SparseLayout layout, Part part) {
  if (layout == SparseLayout::kSorted) return true;
  const size_t major = MajorAxis(layout);
  return part == IndexPart(1 - major) ||
         part == (layout == SparseLayout::kCoo ? IndexPart(major) : PointerPart(major));
}

// Whether `part` is valid in `matrix` because it is in `model`. Samples often share one pattern.
bool Repeats(const SparseMatrix& matrix, const SparseMatrix& model, Part part) {
  const auto has_data = [part](const SparseMatrix& each) {
    return each[part] && each[part]->data != nullptr;
  };
  return matrix.layout == model.layout && matrix.size == model.size &&
         matrix.num_entries == model.num_entries && has_data(matrix) && has_data(model) &&
         matrix[part] == model[part];
}

// Reads one sample, from columns whose index parts are in the matrix's index_dtype.
class MatrixReader {
 public:
  MatrixReader(const SparseField& field, size_t row) : field_(field), row_(row) {}

  absl::Status Read(SparseMatrix& matrix) const {
    BW_ASSIGN_OR_RETURN(const int64_t layout,
                        Scalar(Part::kLayout, 1, static_cast<int>(SparseLayout::kSorted)));
    matrix.layout = static_cast<SparseLayout>(layout);
    BW_ASSIGN_OR_RETURN(matrix.size[0], Scalar(Part::kRows, 0, kMaxCount));
    BW_ASSIGN_OR_RETURN(matrix.size[1], Scalar(Part::kCols, 0, kMaxCount));
    for (const Part part : kIndexParts) {
      const TensorView value = Value(part);
      if (value.dtype == DType::kAbsent) continue;
      if (value.shape.size() != 1 || !Allows(matrix.layout, part))
        return Error(part, "must be a vector, in a layout that has this part");
      matrix[part] = {value.data, static_cast<size_t>(value.shape[0]), matrix.index_dtype};
    }
    const size_t major = MajorAxis(matrix.layout);
    if (!matrix[IndexPart(1 - major)])
      return Error(IndexPart(1 - major), "missing, but the layout needs it");
    if (!matrix[IndexPart(major)] && !matrix[PointerPart(major)]) {
      return Error(matrix.layout == SparseLayout::kCoo ? Part::kRow : PointerPart(major),
                   "missing, but the layout needs it");
    }
    matrix.num_entries = matrix[IndexPart(1 - major)]->size;
    return absl::OkStatus();
  }

  absl::Status Check(const SparseMatrix& matrix, Part part, bool reads_values) const {
    const Indices indices = *matrix[part];
    const auto entries = static_cast<int64_t>(matrix.num_entries);
    const int64_t extent =
        matrix.size[part == Part::kCol || part == Part::kColptr || part == Part::kColcount ? 1 : 0];
    const bool is_index = part == Part::kRow || part == Part::kCol;
    const bool is_pointer = part == Part::kRowptr || part == Part::kColptr;
    const bool is_count = part == Part::kRowcount || part == Part::kColcount;
    const int64_t length = is_pointer ? extent + 1 : is_count ? extent : entries;
    if (!std::cmp_equal(indices.size, length))
      return Error(part, absl::StrFormat("has %d elements, but needs %d", indices.size, length));
    if (!reads_values || indices.data == nullptr) return absl::OkStatus();

    const int64_t limit = is_index ? extent : entries + (is_pointer || is_count ? 1 : 0);
    const bool must_rise =
        is_pointer || (part == Part::kRow && matrix.layout == SparseLayout::kSorted);
    const std::optional<size_t> fall = must_rise ? FindFall(indices) : std::nullopt;
    // What never falls is in range if its ends are.
    const bool is_in_range = must_rise && !fall && indices.size > 0 && indices[0] >= 0 &&
                             indices[indices.size - 1] < limit;
    if (const auto bad = is_in_range
                             ? std::nullopt
                             : FindOutside(indices.dtype, indices.data, indices.size, limit)) {
      return Error(part,
                   absl::StrFormat("the value %d is out of range: it must be from 0 and below %d",
                                   indices[*bad], limit));
    }
    if (fall) {
      return Error(part, absl::StrFormat("falls from %d to %d at index %d", indices[*fall - 1],
                                         indices[*fall], *fall));
    }
    if (is_pointer && (indices[0] != 0 || indices[indices.size - 1] != entries)) {
      return Error(part, absl::StrFormat("must run from 0 to the %d entries", entries));
    }
    return absl::OkStatus();
  }

  absl::Status Error(Part part, const std::string& problem) const {
    return SampleError(field_.ids->SequenceAt(row_), PartPath(field_.path, part),
                       problem + "; correct the sparse tensor");
  }

 private:
  TensorView Value(Part part) const {
    return field_[part] != nullptr ? (*field_[part])[row_] : TensorView{};
  }

  absl::StatusOr<int64_t> Scalar(Part part, int64_t least, int64_t most) const {
    const TensorView scalar = Value(part);
    const std::optional<int64_t> value = IntegerAt(scalar);
    if (value && scalar.shape.empty() && *value >= least && *value <= most) return *value;
    if (scalar.dtype == DType::kAbsent)
      return Error(part, "missing, but every sample needs a sparse tensor here");
    return Error(part, absl::StrFormat("must be an integer from %d to %d", least, most));
  }

  const SparseField& field_;
  const size_t row_;
};

DType IndexDTypeOf(const SparseField& field) {
  DType dtype = DType::kInt64;
  for (const Part part : kIndexParts) {
    if (field[part] == nullptr) continue;
    for (const Run& run : field[part]->runs) {
      if (!IsInteger(run.dtype)) continue;
      if (run.dtype != DType::kInt32) return DType::kInt64;
      dtype = DType::kInt32;
    }
  }
  return dtype;
}

absl::StatusOr<SparseField> WithIndicesIn(DType dtype, SparseField field, Plan& plan) {
  for (const Part part : kIndexParts) {
    if (field[part] == nullptr) continue;
    bool needs_converting = false;
    for (const Run& run : field[part]->runs) {
      if (!IsInteger(run.dtype) && run.value_bytes > 0)
        return MatrixReader(field, run.first).Error(part, "must hold integers");
      needs_converting |= run.dtype != dtype && run.value_bytes > 0;
    }
    if (!needs_converting) continue;
    BW_ASSIGN_OR_RETURN(
        field[part], ConvertColumn(*field[part], *field.ids, dtype, Rounding::kNearestEven, plan));
  }
  return field;
}

// A part that repeats the first sample's is replaced by that one.
absl::Status CheckIndices(const SparseField& field, std::vector<SparseMatrix>& matrices,
                          bool reads_values) {
  const auto check = [&](size_t row) {
    SparseMatrix& matrix = matrices[row];
    for (const Part part : kIndexParts) {
      if (!matrix[part]) continue;
      if (row > 0 && reads_values && Repeats(matrix, matrices.front(), part)) {
        matrix[part] = matrices.front()[part];
      } else {
        BW_RETURN_IF_ERROR(MatrixReader(field, row).Check(matrix, part, reads_values));
      }
    }
    return absl::OkStatus();
  };
  size_t bytes = 0;
  for (const Part part : kIndexParts)
    bytes += reads_values && field[part] != nullptr ? field[part]->size_bytes() : 0;
  std::vector<absl::Status> results(matrices.size());
  ParallelFor(results.size(), bytes, [&](size_t row) { results[row] = check(row); });
  for (const absl::Status& result : results) BW_RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<SparseMatrix>> ReadSparse(const SparseField& field, const Field* values,
                                                     Plan& plan) {
  const DType dtype = IndexDTypeOf(field);
  BW_ASSIGN_OR_RETURN(const SparseField uniform, WithIndicesIn(dtype, field, plan));
  const Column* any =
      *std::ranges::find_if(field.parts, [](const Column* part) { return part != nullptr; });
  std::vector<SparseMatrix> matrices(any->num_rows(), {.index_dtype = dtype});
  for (size_t row = 0; row < matrices.size(); ++row)
    BW_RETURN_IF_ERROR(MatrixReader(uniform, row).Read(matrices[row]));
  BW_RETURN_IF_ERROR(CheckIndices(uniform, matrices, plan.mode() != Plan::Mode::kMeasure));
  for (size_t row = 0; values != nullptr && row < matrices.size(); ++row) {
    SparseMatrix& matrix = matrices[row];
    const TensorView own = (*values->column)[row];
    if (own.shape.empty() || !std::cmp_equal(own.shape[0], matrix.num_entries)) {
      return MatrixReader(uniform, row)
          .Error(Part::kValues, absl::StrFormat("has shape %s for %d entries",
                                                ShapeToString(own.shape), matrix.num_entries));
    }
    matrix.values = own.data;
    matrix.entry_bytes = NumElements(own.shape.subspan(1)) * values->element_size();
  }
  return matrices;
}

std::vector<int64_t> OrderOf(Indices keys, int64_t limit) {
  std::vector<int64_t> order(keys.size);
  if (IsVerySparse(limit, keys.size)) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t place) { return keys[place]; });
    return order;
  }
  std::vector<int64_t> counts(limit);
  for (size_t i = 0; i < keys.size; ++i) ++counts[keys[i]];
  std::vector<int64_t> next = Offsets(counts);
  for (size_t i = 0; i < keys.size; ++i) order[next[keys[i]]++] = static_cast<int64_t>(i);
  return order;
}

absl::Status SparseMatrix::DeriveIndex(size_t axis, Plan& plan) {
  if ((*this)[IndexPart(axis)]) return absl::OkStatus();
  const Indices pointers = *(*this)[PointerPart(axis)];
  BW_ASSIGN_OR_RETURN(const absl::Span<int64_t> index,
                      Allocate(IndexPart(axis), num_entries, plan));
  for (int64_t i = 0; i < size[axis]; ++i)
    std::fill(index.begin() + pointers[i], index.begin() + pointers[i + 1], i);
  return absl::OkStatus();
}

absl::Status SparseMatrix::DerivePointers(size_t axis, Plan& plan) {
  if ((*this)[PointerPart(axis)]) return absl::OkStatus();
  const Indices index = *(*this)[IndexPart(axis)];
  BW_ASSIGN_OR_RETURN(const absl::Span<int64_t> pointers,
                      Allocate(PointerPart(axis), size[axis] + 1, plan));
  std::ranges::fill(pointers, 0);
  for (size_t i = 0; i < num_entries; ++i) ++pointers[index[i] + 1];
  std::partial_sum(pointers.begin(), pointers.end(), pointers.begin());
  return absl::OkStatus();
}

absl::Status SparseMatrix::SortBy(size_t axis, Plan& plan) {
  if (layout != SparseLayout::kCoo && MajorAxis(layout) == axis) return absl::OkStatus();
  BW_RETURN_IF_ERROR(DeriveIndex(MajorAxis(layout), plan));
  const Indices major = *(*this)[IndexPart(axis)];
  const Indices minor = *(*this)[IndexPart(1 - axis)];
  bool is_sorted = layout == SparseLayout::kCoo;
  for (size_t i = 1; is_sorted && i < num_entries; ++i) {
    is_sorted = std::pair(major[i - 1], minor[i - 1]) <= std::pair(major[i], minor[i]);
  }
  if (is_sorted) return absl::OkStatus();
  for (const size_t key : {1 - axis, axis})
    BW_RETURN_IF_ERROR(Select(OrderOf(*(*this)[IndexPart(key)], size[key]), plan));
  return absl::OkStatus();
}

absl::Status SparseMatrix::Select(absl::Span<const int64_t> order, Plan& plan) {
  const SparseMatrix source = *this;
  parts = {};
  layout = SparseLayout::kCoo;
  num_entries = order.size();
  for (const Part part : {Part::kRow, Part::kCol}) {
    BW_ASSIGN_OR_RETURN(const absl::Span<int64_t> index, Allocate(part, num_entries, plan));
    const Indices from = *source[part];
    std::ranges::transform(order, index.begin(), [from](int64_t place) { return from[place]; });
  }
  if (entry_bytes == 0) return absl::OkStatus();
  BW_ASSIGN_OR_RETURN(std::byte * moved, plan.Scratch(num_entries * entry_bytes));
  values = moved;
  VisitEntrySize(entry_bytes, [&](auto bytes) {
    for (size_t i = 0; i < order.size(); ++i)
      std::memcpy(moved + i * bytes, source.values + order[i] * bytes, bytes);
  });
  return absl::OkStatus();
}

}  // namespace batchwire
