#include <map>

#include "core/base/status_macros.h"
#include "core/collate/sparse_matrix.h"
#include "core/undo/placement.h"

namespace batchwire {
namespace {

absl::Status Misplaced(const Path& path) {
  return absl::FailedPreconditionError("the sparse tensor " + Quoted(path) +
                                       " has changed, so the batch cannot be taken apart");
}

// Each sample's parts, as columns.
class PartWriter {
 public:
  PartWriter(Path path, DType index_dtype) : path_(std::move(path)), index_dtype_(index_dtype) {}

  absl::Status Add(size_t row, Part part, const Window& window) {
    BW_ASSIGN_OR_RETURN(std::byte * target, Extend(row, part, window.tensor()));
    WriteUnshifted(window, {}, target);
    return absl::OkStatus();
  }

  absl::Status Add(size_t row, Part part, Indices indices, int64_t shift) {
    const auto extent = static_cast<int64_t>(indices.size);
    BW_ASSIGN_OR_RETURN(std::byte * target, Extend(row, part, {index_dtype_, {&extent, 1}}));
    CopyIndices(indices, -shift, index_dtype_, target);
    return absl::OkStatus();
  }

  absl::Status Add(size_t row, Part part, int64_t value) {
    return Add(row, part, Window({DType::kInt64, {}, reinterpret_cast<const std::byte*>(&value)}));
  }

  void Finish(size_t count, std::vector<Column>& columns) {
    for (auto& [part, column] : columns_) columns.push_back(column.Finish(count));
  }

 private:
  absl::StatusOr<std::byte*> Extend(size_t row, Part part, const TensorView& model) {
    ColumnBuilder& column = columns_.try_emplace(part, PartPath(path_, part)).first->second;
    BW_RETURN_IF_ERROR(column.Reserve(model.size_bytes()));
    return column.Extend(row, model.dtype, model.shape);
  }

  Path path_;
  DType index_dtype_;
  std::map<Part, ColumnBuilder> columns_;
};

// Puts entries that were interleaved back sample after sample, going by their shifted `axis`.
absl::Status Regroup(SparseMatrix& all, size_t axis, absl::Span<const int64_t> extents,
                     Plan& plan) {
  std::vector<int64_t> ends;
  for (size_t i = axis; i < extents.size(); i += 3)
    ends.push_back(extents[i] + (ends.empty() ? 0 : ends.back()));
  const Indices index = *all[IndexPart(axis)];
  std::vector<int64_t> owners(index.size);
  for (size_t i = 0; i < index.size; ++i)
    owners[i] = std::ranges::upper_bound(ends, index[i]) - ends.begin();
  return all.Select(OrderOf({reinterpret_cast<const std::byte*>(owners.data()), owners.size()},
                            std::ssize(ends) + 1),
                    plan);
}

}  // namespace

absl::Status UnbatchSparse(const Batch& batch, const Output& layout, std::vector<Column>& columns) {
  SparseField field{layout.path().Prefix(layout.path().size() - 1), &batch.sample_ids};
  for (const Output& output : batch.outputs) {
    const Path& path = output.path();
    if (path.IsSparsePart() && path.size() == layout.path().size() && path.StartsWith(field.path) &&
        output.kind == Output::Kind::kTensor) {
      field[static_cast<Part>(path.segments().back().number)] = &output.values;
    }
  }
  // The batch's memory is writable, so its indices are checked like a sample's.
  Plan memory({});
  const Column* values = field[Part::kValues];
  const Field value_field{values, field.ids, nullptr,
                          values != nullptr ? (*values)[0].dtype : DType::kAbsent};
  BW_ASSIGN_OR_RETURN(std::vector<SparseMatrix> matrices,
                      ReadSparse(field, values != nullptr ? &value_field : nullptr, memory));
  SparseMatrix& all = matrices.front();
  const SparseLayout kind = all.layout;
  const size_t major = MajorAxis(kind);
  const int dim = layout.placement.axis;
  BW_RETURN_IF_ERROR(all.DeriveIndex(major, memory));
  if (std::cmp_equal(dim, 1 - major))
    BW_RETURN_IF_ERROR(Regroup(all, 1 - major, layout.placement.extents, memory));

  PartWriter writer(field.path, all.index_dtype);
  std::array<int64_t, 3> start = {};  // The row, the column, and the entry or place on `dim`.
  for (size_t row = 0; row < batch.num_samples; ++row) {
    const int64_t* own = &layout.placement.extents[3 * row];
    const size_t first = dim >= 2 ? 0 : start[2];
    SparseMatrix sample{.size = {own[0], own[1]},
                        .num_entries = dim >= 2 ? all.num_entries : static_cast<size_t>(own[2])};
    if (first + sample.num_entries > all.num_entries) return Misplaced(field.path);
    BW_RETURN_IF_ERROR(writer.Add(row, Part::kLayout, static_cast<int>(kind)));
    for (const size_t axis : {0, 1}) {
      if (start[axis] + own[axis] > all.size[axis]) return Misplaced(field.path);
      BW_RETURN_IF_ERROR(writer.Add(row, axis == 0 ? Part::kRows : Part::kCols, own[axis]));
      const Indices index = *all[IndexPart(axis)];
      if (axis != major || kind == SparseLayout::kCoo || kind == SparseLayout::kSorted) {
        BW_RETURN_IF_ERROR(
            writer.Add(row, IndexPart(axis), index.Slice(first, sample.num_entries), start[axis]));
      } else {
        std::vector<int64_t> counts(own[axis]);
        for (size_t i = first; i < first + sample.num_entries; ++i) {
          if (static_cast<size_t>(index[i] - start[axis]) >= counts.size())
            return Misplaced(field.path);
          ++counts[index[i] - start[axis]];
        }
        const std::vector<int64_t> pointers = Offsets(counts);
        BW_RETURN_IF_ERROR(
            writer.Add(row, PointerPart(axis),
                       {reinterpret_cast<const std::byte*>(pointers.data()), pointers.size()}, 0));
      }
      if (dim == Placement::kDiagonal || std::cmp_equal(dim, axis)) start[axis] += own[axis];
    }
    if (values != nullptr) {
      Window window({value_field.dtype, (*values)[0].shape, all.values});
      const size_t axis = dim >= 2 ? dim - 1 : 0;
      if (axis >= window.shape.size() || start[2] + own[2] > window.shape[axis])
        return Misplaced(field.path);
      window.Narrow(axis, start[2], own[2]);
      BW_RETURN_IF_ERROR(writer.Add(row, Part::kValues, window));
    }
    start[2] += own[2];
  }
  writer.Finish(batch.num_samples, columns);
  return absl::OkStatus();
}

}  // namespace batchwire
