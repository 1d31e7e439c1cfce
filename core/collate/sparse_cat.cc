#include "absl/strings/str_format.h"
#include "core/base/status_macros.h"
#include "core/collate/planners.h"
#include "core/collate/sparse_interleave.h"

namespace batchwire {
namespace {

// Plans one sparse field. `dim` is 0, 1, an axis of the values from 2, or Placement::kDiagonal.
class SparsePlanner {
 public:
  SparsePlanner(const SparseField& field, std::optional<Field> values,
                std::vector<SparseMatrix> matrices, int dim, Plan& plan)
      : field_(field), values_(values), matrices_(std::move(matrices)), dim_(dim), plan_(plan) {}

  absl::Status Run() {
    Placement placement{Placement::Kind::kSparse, dim_};
    const std::vector<int64_t> own =
        dim_ >= 2 ? values_->Extents(dim_ - 1) : std::vector<int64_t>();
    for (const SparseMatrix& matrix : matrices_) {
      const int64_t third =
          dim_ >= 2 ? own[&matrix - matrices_.data()] : static_cast<int64_t>(matrix.num_entries);
      placement.extents.insert(placement.extents.end(), {matrix.size[0], matrix.size[1], third});
      num_entries_ += matrix.num_entries;
      for (const size_t axis : {0, 1})
        size_[axis] = Shifts(axis) ? size_[axis] + matrix.size[axis]
                                   : std::max(size_[axis], matrix.size[axis]);
    }
    if (!KeepsInt32()) index_dtype_ = DType::kInt64;
    BW_RETURN_IF_ERROR(AddScalar(Part::kLayout, static_cast<int>(layout_)));
    plan_.Place(std::move(placement));
    BW_RETURN_IF_ERROR(AddScalar(Part::kRows, size_[0]));
    BW_RETURN_IF_ERROR(AddScalar(Part::kCols, size_[1]));

    if (plan_.records_ops() && (layout_ != SparseLayout::kCoo || Interleaves() || dim_ >= 2)) {
      if (dim_ < 2 || layout_ != SparseLayout::kCoo || !HaveOnePattern())
        BW_RETURN_IF_ERROR(SortAll());
    }
    if (dim_ >= 2) return JoinValues();
    if (Interleaves()) return Interleave();
    for (const Part part : Parts()) BW_RETURN_IF_ERROR(AddJoined(part));
    return values_ ? PlanJoined(*values_, 0, plan_).status() : absl::OkStatus();
  }

 private:
  bool Shifts(size_t axis) const {
    return dim_ == Placement::kDiagonal || std::cmp_equal(dim_, axis);
  }
  // The sorted layout is torch_sparse's, which takes only int64.
  bool KeepsInt32() const {
    return layout_ != SparseLayout::kSorted && std::max(size_[0], size_[1]) <= INT32_MAX &&
           num_entries_ <= INT32_MAX;
  }
  // Whether the samples' entries mix, in the layout's order.
  bool Interleaves() const { return std::cmp_equal(dim_, 1 - major_); }
  Path PathOf(Part part) const { return PartPath(field_.path, part); }
  // Whether they have it once sorted by row, which a plan that only measures leaves undone.
  bool AllHave(Part part) const {
    return std::ranges::all_of(matrices_, [part](const SparseMatrix& matrix) {
      return matrix[part] && !(matrix.layout == SparseLayout::kCsc && part == Part::kColptr);
    });
  }

  // The index parts of the result. torch_sparse's caches are carried where joining them is right.
  std::vector<Part> Parts() const {
    if (layout_ == SparseLayout::kCoo) return {Part::kRow, Part::kCol};
    if (layout_ != SparseLayout::kSorted) return {PointerPart(major_), IndexPart(1 - major_)};
    std::vector<Part> parts = {Part::kCol};
    const auto carry = [&](bool is_right, std::initializer_list<Part> caches) {
      std::ranges::copy_if(caches, std::back_inserter(parts),
                           [&](Part part) { return is_right && AllHave(part); });
    };
    carry(dim_ != 1, {Part::kRow, Part::kRowptr});
    if (parts.size() == 1) parts.push_back(Part::kRow);
    carry(dim_ != 1, {Part::kRowcount});
    carry(dim_ != 0, {Part::kColptr, Part::kColcount});
    carry(dim_ != 0 && dim_ != 1, {Part::kCsr2csc, Part::kCsc2csr});
    return parts;
  }

  absl::Status AddScalar(Part part, int64_t value) {
    BW_RETURN_IF_ERROR(plan_.AddTensor(Output::Kind::kTensor, PathOf(part), DType::kInt64, {}));
    plan_.Fill(0, Int64Pattern(value), sizeof(value));
    return absl::OkStatus();
  }

  absl::Status SortAll() {
    for (SparseMatrix& matrix : matrices_) BW_RETURN_IF_ERROR(matrix.SortBy(major_, plan_));
    if (!values_) return absl::OkStatus();
    Column& sorted = plan_.ScratchColumn(values_->path());
    for (size_t row = 0; row < matrices_.size(); ++row) {
      sorted.AppendRows(*values_->column, row, row + 1);
      sorted.runs.back().data = matrices_[row].values;
    }
    values_->column = &sorted;
    return absl::OkStatus();
  }

  absl::StatusOr<Indices> InResultDType(Indices indices) {
    if (indices.dtype == index_dtype_) return indices;
    BW_ASSIGN_OR_RETURN(std::byte * copy, plan_.Scratch(indices.size * ElementSize(index_dtype_)));
    CopyIndices(indices, 0, index_dtype_, copy);
    return Indices{copy, indices.size, index_dtype_};
  }

  // Adds `part` of `matrices`, end to end and shifted.
  absl::Status AddJoined(Part part, absl::Span<SparseMatrix> matrices) {
    const size_t axis =
        part == Part::kCol || part == Part::kColptr || part == Part::kColcount ? 1 : 0;
    const bool is_pointer = part == PointerPart(axis);
    const bool is_count = part == Part::kRowcount || part == Part::kColcount;
    int64_t length = is_pointer ? 1 : 0;
    for (const SparseMatrix& matrix : matrices)
      length +=
          is_pointer || is_count ? matrix.size[axis] : static_cast<int64_t>(matrix.num_entries);
    BW_RETURN_IF_ERROR(
        plan_.AddTensor(Output::Kind::kTensor, PathOf(part), index_dtype_, {length}));
    if (!plan_.records_ops()) return absl::OkStatus();

    const size_t skipped = is_pointer ? 1 : 0;
    size_t offset = skipped * ElementSize(index_dtype_);
    plan_.Fill(0, {}, offset);
    int64_t shift = 0;
    for (SparseMatrix& matrix : matrices) {
      if (!matrix[part])
        BW_RETURN_IF_ERROR(is_pointer ? matrix.DerivePointers(axis, plan_)
                                      : matrix.DeriveIndex(axis, plan_));
      BW_ASSIGN_OR_RETURN(const Indices own, InResultDType(matrix[part]->Slice(
                                                 skipped, matrix[part]->size - skipped)));
      plan_.CopyAdding(offset, own.data, own.size_bytes(), shift, index_dtype_);
      offset += own.size_bytes();
      if (part == IndexPart(axis)) {
        shift += Shifts(axis) ? matrix.size[axis] : 0;
      } else if (!is_count) {
        shift += static_cast<int64_t>(matrix.num_entries);
      }
    }
    return absl::OkStatus();
  }
  absl::Status AddJoined(Part part) { return AddJoined(part, absl::MakeSpan(matrices_)); }

  absl::Status Interleave() {
    const std::vector<Part> parts = Parts();
    SparseMatrix all{.size = size_, .num_entries = num_entries_, .index_dtype = index_dtype_};
    Shape shape;
    if (values_) {
      BW_ASSIGN_OR_RETURN(shape, JoinedShape(*values_, 0));
      all.entry_bytes = NumElements(ShapeView(shape).subspan(1)) * values_->element_size();
    }
    if (plan_.records_ops()) BW_RETURN_IF_ERROR(InterleaveEntries(matrices_, major_, all, plan_));
    for (const Part part : parts) {
      const bool is_cache = part == PointerPart(1 - major_) || part == Part::kColcount;
      BW_RETURN_IF_ERROR(is_cache ? AddJoined(part) : AddJoined(part, absl::MakeSpan(&all, 1)));
    }
    if (!values_) return absl::OkStatus();
    BW_RETURN_IF_ERROR(
        plan_.AddTensor(Output::Kind::kTensor, values_->path(), values_->dtype, shape));
    plan_.Copy(0, all.values, all.num_entries * all.entry_bytes);
    return absl::OkStatus();
  }

  static bool Agree(const SparseMatrix& a, const SparseMatrix& b, Part part) {
    return a[part] && a[part] == b[part];
  }

  bool HasFirstPattern(const SparseMatrix& matrix) const {
    const SparseMatrix& first = matrices_.front();
    return Agree(matrix, first, IndexPart(1 - major_)) &&
           (Agree(matrix, first, PointerPart(major_)) || Agree(matrix, first, IndexPart(major_)));
  }

  bool HaveOnePattern() const {
    return std::ranges::all_of(matrices_, [&](const SparseMatrix& matrix) {
      return matrix.layout == layout_ && HasFirstPattern(matrix);
    });
  }

  absl::Status JoinValues() {
    SparseMatrix& first = matrices_.front();
    const std::vector<Part> parts = Parts();
    for (SparseMatrix& matrix : matrices_) {
      bool is_equal = matrix.size == first.size && matrix.num_entries == first.num_entries;
      if (is_equal && plan_.records_ops() && !HasFirstPattern(matrix)) {
        BW_RETURN_IF_ERROR(first.DeriveIndex(major_, plan_));
        BW_RETURN_IF_ERROR(matrix.DeriveIndex(major_, plan_));
        is_equal = HasFirstPattern(matrix);
      }
      if (is_equal) continue;
      return SampleError(field_.ids->SequenceAt(&matrix - matrices_.data()), field_.path,
                         absl::StrFormat("its size or pattern differs from sample %d's, but dim=%d "
                                         "joins only the values; use dim 0, 1 or (0, 1)",
                                         field_.ids->SequenceAt(0), dim_));
    }
    for (const Part part : parts) BW_RETURN_IF_ERROR(AddJoined(part, absl::MakeSpan(&first, 1)));
    return PlanJoined(*values_, dim_ - 1, plan_).status();
  }

  const SparseField& field_;
  std::optional<Field> values_;
  std::vector<SparseMatrix> matrices_;
  const int dim_;
  Plan& plan_;
  const SparseLayout layout_ = matrices_.front().layout;
  const size_t major_ = MajorAxis(layout_);
  std::array<int64_t, 2> size_ = {};
  size_t num_entries_ = 0;
  DType index_dtype_ = matrices_.front().index_dtype;
};

absl::StatusOr<std::optional<Field>> ValuesOf(const SparseField& field, Plan& plan) {
  const Column* column = field[Part::kValues];
  if (column == nullptr) return std::nullopt;
  for (const Run& run : column->runs) {
    if (IsNumeric(run.dtype) || run.dtype == DType::kEmptyList) continue;
    return SampleError(
        field.ids->SequenceAt(run.first), column->path,
        "missing, but other samples have values; give them to all samples, or to none");
  }
  BW_ASSIGN_OR_RETURN(Field values, MakeField(*column, *field.ids, field.dtype, plan));
  return values;
}

}  // namespace

absl::Status PlanSparse(const SparseField& field, std::optional<int> dim, Plan& plan) {
  BW_ASSIGN_OR_RETURN(const std::optional<Field> values, ValuesOf(field, plan));
  BW_ASSIGN_OR_RETURN(std::vector<SparseMatrix> matrices,
                      ReadSparse(field, values ? &*values : nullptr, plan));
  const int rank = values ? static_cast<int>(values->rank()) + 1 : 2;
  if (dim && (*dim < -rank || *dim >= rank)) {
    return SampleError(
        field.ids->SequenceAt(0), field.path,
        absl::StrFormat("dim=%d is out of range for a sparse tensor of %d axes; use %d to %d", *dim,
                        rank, -rank, rank - 1));
  }
  return SparsePlanner(field, values, std::move(matrices),
                       dim ? (*dim + rank) % rank : Placement::kDiagonal, plan)
      .Run();
}

absl::Status PlanFields(const SparseCat& cat, const FieldGroup& group, Plan& plan) {
  for (const SparseField& field : group.sparse)
    BW_RETURN_IF_ERROR(PlanSparse(field, cat.dim, plan));
  return PlanFields(Stack{}, group, plan);
}

}  // namespace batchwire
