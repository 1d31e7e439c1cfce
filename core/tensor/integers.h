// Loops over integers that may be unaligned.
#pragma once

#include <cstring>
#include <numeric>
#include <optional>
#include <vector>

#include "core/tensor/tensor.h"

namespace batchwire {

// Rows, columns or nodes in one sample. A batch's total then fits in an int64.
inline constexpr int64_t kMaxCount = int64_t{1} << 38;

// Calls `visit` with a value of the type of `dtype`, which is int32 or int64.
auto VisitIndexType(DType dtype, auto visit) {
  return dtype == DType::kInt32 ? visit(int32_t{}) : visit(int64_t{});
}

// Int64s or int32s that someone else owns.
struct Indices {
  // `T` must be the dtype's.
  template <typename T>
  int64_t At(size_t i) const {
    T value = 0;
    std::memcpy(&value, data + i * sizeof(T), sizeof(T));
    return value;
  }
  int64_t operator[](size_t i) const {
    return dtype == DType::kInt32 ? At<int32_t>(i) : At<int64_t>(i);
  }
  Indices Slice(size_t start, size_t count) const {
    return {data + start * ElementSize(dtype), count, dtype};
  }
  size_t size_bytes() const { return size * ElementSize(dtype); }
  bool operator==(const Indices& other) const;

  const std::byte* data = nullptr;
  size_t size = 0;
  DType dtype = DType::kInt64;
};

// 0, and then the running totals.
inline std::vector<int64_t> Offsets(absl::Span<const int64_t> counts) {
  std::vector<int64_t> offsets(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), offsets.begin() + 1);
  return offsets;
}

// Element `index` of a tensor, or nothing if that isn't an integer within int64.
std::optional<int64_t> IntegerAt(const TensorView& tensor, size_t index = 0);

// The first of `count` integers that is negative, or not below `limit`.
std::optional<size_t> FindOutside(DType dtype, const std::byte* data, size_t count, int64_t limit);
// The first after values[0] that is negative, or less than the one before it.
std::optional<size_t> FindFall(Indices values);

// Writes each plus `addend` in `dtype`, int32 or int64, which must hold the sums.
void CopyIndices(Indices source, int64_t addend, DType dtype, std::byte* target);

// Copies `bytes` of integers, adding `addend` and wrapping. `target` may be `source`.
void AddToIntegers(const std::byte* source, size_t bytes, size_t element_size, int64_t addend,
                   std::byte* target);

}  // namespace batchwire
