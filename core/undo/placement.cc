#include "core/undo/placement.h"

#include "core/tensor/integers.h"

namespace batchwire {
namespace {

bool Fits(const Placement& placement, const TensorView& tensor, size_t count) {
  const auto& [kind, axis, extents, shifts, starts, owners] = placement;
  const ShapeView shape = tensor.shape;
  const auto is_count = [](int64_t value) { return value >= 0 && value <= kMaxCount; };
  const bool has_axis = axis >= 0 && std::cmp_less(axis, shape.size());
  if (!std::ranges::all_of(extents, is_count) || !IsNumeric(tensor.dtype) ||
      (!shifts.empty() && !IsInteger(tensor.dtype)))
    return false;
  switch (kind) {
    case Placement::Kind::kStacked:
      return has_axis && std::cmp_equal(shape[axis], count);
    case Placement::Kind::kJoined:
      return has_axis && extents.size() == count && Offsets(extents).back() == shape[axis] &&
             (shifts.empty() || shifts.size() == count ||
              (axis == 1 && shifts.size() == count * shape[0]));
    case Placement::Kind::kPadded:
    case Placement::Kind::kPaddedLeft:
      if (shape.size() < 2 || !std::cmp_equal(shape[0], count) ||
          extents.size() != count * (shape.size() - 1))
        return false;
      for (size_t i = 0; i < extents.size(); ++i) {
        if (extents[i] > shape[1 + i % (shape.size() - 1)]) return false;
      }
      return true;
    case Placement::Kind::kOffsets:
      return tensor.dtype == DType::kInt64 && shape.size() == 1 &&
             std::cmp_equal(shape[0], count + 1);
    case Placement::Kind::kPacked:
      if (shape.size() < 2 || starts.size() != extents.size() || owners.size() != extents.size() ||
          !std::ranges::is_sorted(owners) ||
          (!shifts.empty() && (shifts.size() != extents.size() || shape.size() != 2))) {
        return false;
      }
      for (size_t i = 0; i < extents.size(); ++i) {
        if (extents[i] == 0 || !is_count(starts[i]) ||
            starts[i] + extents[i] > shape[0] * shape[1] || owners[i] < 0 ||
            std::cmp_greater_equal(owners[i], count))
          return false;
      }
      return true;
    case Placement::Kind::kOnes:
      return extents.size() == count;
    case Placement::Kind::kSparse:
      return extents.size() == 3 * count && axis >= Placement::kDiagonal;
    case Placement::Kind::kNone:
      break;
  }
  return false;
}

bool IsLayout(const Output& output) {
  return output.path().IsSparsePart() &&
         output.path().segments().back() == PathSegment::Of(Part::kLayout);
}

// For an output that has a placement.
bool IsWellPlaced(const Output& output, size_t count) {
  if (output.kind == Output::Kind::kList) return false;
  const bool is_sparse = output.placement.kind == Placement::Kind::kSparse;
  if (is_sparse != (IsLayout(output) && output.kind == Output::Kind::kTensor)) return false;
  // The layout's placement stands for the other parts', which are never used.
  return (output.path().IsSparsePart() && !is_sparse) ||
         Fits(output.placement, output.tensor(), count);
}

}  // namespace

absl::Status CheckPlacements(const Batch& batch) {
  for (const Output& output : batch.outputs) {
    const bool is_placed = output.placement.kind != Placement::Kind::kNone;
    if (is_placed && !IsWellPlaced(output, batch.num_samples))
      return absl::DataLossError("the placement of " + Quoted(output.path()) + " does not fit it");
    const bool needs_placing = output.kind == Output::Kind::kTensor &&
                               ElementSize(output.tensor().dtype) > 0 &&
                               (IsLayout(output) || !output.path().IsSparsePart());
    if (needs_placing && !is_placed) {
      return absl::FailedPreconditionError("a custom strategy made " + Quoted(output.path()) +
                                           ", so the batch cannot be taken apart");
    }
  }
  return absl::OkStatus();
}

Window::Window(const TensorView& tensor)
    : dtype(tensor.dtype),
      shape(tensor.shape.begin(), tensor.shape.end()),
      strides(shape.size()),
      data(tensor.data) {
  auto stride = static_cast<int64_t>(ElementSize(dtype));
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
}

void Window::Narrow(size_t axis, int64_t start, int64_t extent) {
  if (NumElements(shape) > 0) data += start * strides[axis];
  shape[axis] = extent;
}

void Window::Pick(size_t axis, int64_t index) {
  Narrow(axis, index, 1);
  shape.erase(shape.begin() + axis);
  strides.erase(strides.begin() + axis);
}

void WriteUnshifted(const Window& window, absl::Span<const int64_t> shifts, std::byte* target) {
  Normalize(window.view(), target);
  for (const int64_t shift : shifts) {
    const size_t bytes = window.tensor().size_bytes() / shifts.size();
    AddToIntegers(target, bytes, ElementSize(window.dtype),
                  static_cast<int64_t>(-static_cast<uint64_t>(shift)), target);
    target += bytes;
  }
}

}  // namespace batchwire
