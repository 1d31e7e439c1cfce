#include "core/tensor/integers.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "core/base/avx2.h"
#include "core/tensor/convert.h"

namespace batchwire {
namespace {

template <typename Visitor>
auto VisitUnsigned(size_t size, Visitor visit) {
  switch (size) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    default:
      return visit(uint64_t{});
  }
}

template <typename T>
T Load(const std::byte* data, size_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

// The first index of the T's at `data` for which `test` gives a negative number. A loop that only
// gathers sign bits vectorises on any processor, and finding the culprit is the rare second pass.
template <typename T, typename Test>
std::optional<size_t> FindNegative(const std::byte* data, size_t begin, size_t end, Test test) {
  // This is the first look at a sample, and the CPU doesn't fetch ahead across pages.
  constexpr size_t kLine = 64 / sizeof(T);
  constexpr size_t kBlock = 8 * kLine;
  constexpr size_t kAhead = 4 * kBlock;
  const uint64_t signs = WithAvx2([=] {
    uint64_t all = 0;
    for (size_t start = begin, fetched = begin; start < end; start += kBlock) {
      for (; fetched < std::min(start + kAhead, end); fetched += kLine)
        __builtin_prefetch(data + fetched * sizeof(T));
      for (size_t i = start; i < std::min(start + kBlock, end); ++i) all |= test(i);
    }
    return all;
  });
  if (signs >> 63 == 0) return std::nullopt;
  while (test(begin) >> 63 == 0) ++begin;
  return begin;
}

}  // namespace

std::optional<int64_t> IntegerAt(const TensorView& tensor, size_t index) {
  if (!IsInteger(tensor.dtype) || tensor.data == nullptr || index >= NumElements(tensor.shape))
    return std::nullopt;
  if (tensor.dtype == DType::kInt64) return Load<int64_t>(tensor.data, index);
  int64_t value = 0;
  const bool fails =
      Convert(tensor.dtype, tensor.data + index * ElementSize(tensor.dtype), DType::kInt64,
              reinterpret_cast<std::byte*>(&value), 1, Rounding::kExact)
          .has_value();
  return fails ? std::nullopt : std::optional(value);
}

std::optional<size_t> FindOutside(DType dtype, const std::byte* data, size_t count, int64_t limit) {
  return VisitUnsigned(ElementSize(dtype), [&]<typename T>(T) {
    // Read as unsigned, negative values lie above the signed type's largest.
    const int64_t largest = std::numeric_limits<std::make_signed_t<T>>::max();
    const auto last =
        static_cast<uint64_t>(IsSigned(dtype) ? std::min(limit - 1, largest) : limit - 1);
    return FindNegative<T>(data, 0, count, [=](size_t i) {
      const uint64_t value = Load<T>(data, i);
      return value | (last - value);
    });
  });
}

std::optional<size_t> FindFall(Indices values) {
  return VisitIndexType(values.dtype, [=]<typename T>(T) {
    return FindNegative<T>(values.data, 1, values.size, [=](size_t i) {
      const auto value = static_cast<uint64_t>(values.At<T>(i));
      return value | (value - static_cast<uint64_t>(values.At<T>(i - 1)));
    });
  });
}

bool Indices::operator==(const Indices& other) const {
  if (size != other.size) return false;
  if (dtype == other.dtype)
    return size == 0 || data == other.data || std::memcmp(data, other.data, size_bytes()) == 0;
  return std::ranges::all_of(std::views::iota(size_t{0}, size),
                             [&](size_t i) { return (*this)[i] == other[i]; });
}

void CopyIndices(Indices source, int64_t addend, DType dtype, std::byte* target) {
  VisitIndexType(source.dtype, [=]<typename From>(From) {
    VisitIndexType(dtype, [=]<typename To>(To) {
      for (size_t i = 0; i < source.size; ++i) {
        const auto sum = static_cast<To>(source.At<From>(i) + addend);
        std::memcpy(target + i * sizeof(To), &sum, sizeof(To));
      }
    });
  });
}

void AddToIntegers(const std::byte* source, size_t bytes, size_t element_size, int64_t addend,
                   std::byte* target) {
  VisitUnsigned(element_size, [=]<typename T>(T) {
    WithAvx2([=] {
      for (size_t i = 0; i < bytes / sizeof(T); ++i) {
        const auto sum = static_cast<T>(Load<T>(source, i) + static_cast<T>(addend));
        std::memcpy(target + i * sizeof(T), &sum, sizeof(T));
      }
    });
  });
}

}  // namespace batchwire
