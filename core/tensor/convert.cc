#include "core/tensor/convert.h"

#include <charconv>
#include <cstring>
#include <limits>
#include <utility>

#include "core/base/avx2.h"
#include "core/tensor/small_float.h"

namespace batchwire {
namespace {

// Element types that C++ lacks, or where not every byte is a valid value.
struct Bool {
  uint8_t bits;
};
template <int kExponentBits, int kFractionBits>
struct Half {
  using Format = SmallFloat<kExponentBits, kFractionBits>;
  uint16_t bits;
};

// Calls `visit` with a value of the element type of a convertible dtype.
template <typename Visitor>
auto VisitElementType(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(Bool{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kUint8:
      return visit(uint8_t{});
    case DType::kUint16:
      return visit(uint16_t{});
    case DType::kUint32:
      return visit(uint32_t{});
    case DType::kUint64:
      return visit(uint64_t{});
    case DType::kFloat16:
      return visit(Half<5, 10>{});
    case DType::kBfloat16:
      return visit(Half<8, 7>{});
    case DType::kFloat32:
      return visit(float{});
    default:
      return visit(double{});
  }
}

// An element as an arithmetic type, exactly.
template <typename T>
auto Widen(T element) {
  if constexpr (std::is_arithmetic_v<T>) {
    return element;
  } else if constexpr (std::is_same_v<T, Bool>) {
    return static_cast<uint8_t>(element.bits != 0);
  } else {
    return T::Format::Decode(element.bits);
  }
}

template <typename T>
auto Load(const std::byte* source) {
  T element;
  std::memcpy(&element, source, sizeof(T));
  return Widen(element);
}

// A type that holds every value of both exactly.
template <typename A, typename B>
using Common = std::conditional_t<(std::is_integral_v<A> && sizeof(A) == 8) ||
                                      (std::is_integral_v<B> && sizeof(B) == 8),
                                  long double, double>;
static_assert(std::numeric_limits<long double>::digits >= 64);

template <typename A, typename B>
bool SameValue(A a, B b) {
  if constexpr (std::is_integral_v<A> && std::is_integral_v<B>) {
    return std::cmp_equal(a, b);
  } else {
    return static_cast<Common<A, B>>(a) == static_cast<Common<A, B>>(b) || std::isnan(a);
  }
}

// Stores `value` rounded to nearest even, and returns whether it fits.
template <typename To, typename From>
bool Narrow(From value, To& result) {
  if constexpr (std::is_same_v<To, Bool>) {
    return Narrow(value, result.bits) && result.bits <= 1;
  } else if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
    result = static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
    return std::in_range<To>(value);
  } else if constexpr (std::is_integral_v<To>) {
    // Both bounds are exact, being zero or powers of two.
    constexpr auto kLowest = static_cast<From>(std::numeric_limits<To>::min());
    constexpr From kBeyond = static_cast<From>((std::numeric_limits<To>::max() >> 1) + 1) * 2;
    const From rounded = std::nearbyint(value);
    const bool fits = rounded >= kLowest && rounded < kBeyond;
    result = fits ? static_cast<To>(rounded) : 0;
    return fits;
  } else if constexpr (std::is_floating_point_v<To>) {
    result = static_cast<To>(value);
    return true;
  } else {
    float single = 0;
    if constexpr (std::numeric_limits<From>::digits <= std::numeric_limits<float>::digits) {
      single = static_cast<float>(value);
    } else {
      single = RoundToOdd(static_cast<Common<From, float>>(value));
    }
    result.bits = static_cast<uint16_t>(To::Format::Encode(single));
    return !std::is_integral_v<From> || !std::isinf(Widen(result));
  }
}

template <typename From, typename To, Rounding kRounding>
bool ConvertOne(const std::byte* source, std::byte* target, size_t index) {
  const auto value = Load<From>(source + index * sizeof(From));
  To result{};
  const bool fits = Narrow(value, result);
  std::memcpy(target + index * sizeof(To), &result, sizeof(To));
  return fits && (kRounding != Rounding::kExact || SameValue(value, Widen(result)));
}

template <typename From, typename To, Rounding kRounding>
std::optional<size_t> ConvertAll(const std::byte* source, std::byte* target, size_t count) {
  // A loop with no exit vectorises. Finding the culprit is the rare second pass.
  unsigned all_fit = 1;
  for (size_t i = 0; i < count; ++i) {
    all_fit &= ConvertOne<From, To, kRounding>(source, target, i) ? 1U : 0U;
  }
  if (all_fit != 0) return std::nullopt;
  size_t culprit = 0;
  while (ConvertOne<From, To, kRounding>(source, target, culprit)) ++culprit;
  return culprit;
}

template <typename From, typename To>
std::optional<size_t> RoundAll(const std::byte* source, std::byte* target, size_t count) {
  const auto loop = [=] {
    return ConvertAll<From, To, Rounding::kNearestEven>(source, target, count);
  };
  // Only for the types that models take, as each pair takes a while to compile.
  if constexpr (sizeof(To) > 1 && !std::is_unsigned_v<To>) {
    return WithAvx2(loop);
  } else {
    return loop();
  }
}

template <typename T>
std::string ShortestText(T value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

// The float8 types are never converted, but they can be padded.
std::optional<uint8_t> EncodeFloat8(double value, bool must_be_exact, DType dtype) {
  using E5m2 = SmallFloat<5, 2>;
  using E4m3 = SmallFloat<4, 3>;
  // E4M3FN has no infinity: its top exponent holds numbers, but for this one pattern.
  constexpr uint32_t kE4m3NaN = 0x7F;
  const bool is_e5m2 = dtype == DType::kFloat8E5m2;
  const uint32_t sign = std::signbit(value) ? 0x80 : 0;
  if (!std::isfinite(value)) {
    if (is_e5m2) return E5m2::Encode(static_cast<float>(value));
    return std::isnan(value) ? std::optional<uint8_t>(sign | kE4m3NaN) : std::nullopt;
  }
  int exponent = 0;
  const double significand = std::ldexp(std::frexp(value, &exponent), is_e5m2 ? 3 : 4);
  if (must_be_exact && significand != std::trunc(significand)) return std::nullopt;
  const float single = RoundToOdd(value);
  const uint32_t magnitude = is_e5m2 ? E5m2::RoundMagnitude(single) : E4m3::RoundMagnitude(single);
  if (magnitude >= (is_e5m2 ? E5m2::kInfinity : kE4m3NaN)) return std::nullopt;
  return sign | magnitude;
}

template <typename T>
bool EncodeElement(T value, DType dtype, std::byte* element) {
  if (IsComplex(dtype)) dtype = dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
  if (!IsConvertible(dtype)) {
    const auto bits = EncodeFloat8(static_cast<double>(value), std::is_integral_v<T>, dtype);
    *element = std::byte{bits.value_or(0)};
    return bits.has_value();
  }
  const bool may_round = std::is_floating_point_v<T> && IsFloat(dtype);
  if (Convert(DTypeOf<T>(), reinterpret_cast<const std::byte*>(&value), dtype, element, 1,
              may_round ? Rounding::kNearestEven : Rounding::kExact)) {
    return false;
  }
  return VisitElementType(
      dtype, [&]<typename To>(To) { return std::isinf(Load<To>(element)) == std::isinf(value); });
}

}  // namespace

std::optional<DType> Promotion::Result() const {
  if (std::has_single_bit(seen_)) return static_cast<DType>(std::countr_zero(seen_));
  // The widest of each kind, in bytes.
  size_t signed_size = 0;
  size_t unsigned_size = 0;
  size_t float_size = 0;
  for (uint32_t rest = seen_; rest != 0; rest &= rest - 1) {
    const auto dtype = static_cast<DType>(std::countr_zero(rest));
    if (!IsConvertible(dtype)) return std::nullopt;
    const size_t size = dtype == DType::kBfloat16 ? 4 : ElementSize(dtype);
    if (IsSigned(dtype)) signed_size = std::max(signed_size, size);
    if (IsUnsigned(dtype)) unsigned_size = std::max(unsigned_size, size);
    if (IsFloat(dtype)) float_size = std::max(float_size, size);
  }
  if (float_size > 0) {
    const size_t size = std::max({float_size, 2 * signed_size, 2 * unsigned_size});
    return size == 2 ? DType::kFloat16 : size == 4 ? DType::kFloat32 : DType::kFloat64;
  }
  const size_t size = signed_size > 0 ? std::max(signed_size, 2 * unsigned_size) : unsigned_size;
  if (size > 8) return DType::kFloat64;
  const DType narrowest = signed_size > 0 ? DType::kInt8 : DType::kUint8;
  return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(size));
}

std::optional<size_t> Convert(DType from, const std::byte* source, DType to, std::byte* target,
                              size_t count, Rounding rounding) {
  return VisitElementType(from, [&]<typename From>(From) {
    return VisitElementType(to, [&]<typename To>(To) {
      return rounding == Rounding::kExact
                 ? ConvertAll<From, To, Rounding::kExact>(source, target, count)
                 : RoundAll<From, To>(source, target, count);
    });
  });
}

std::string ElementToString(DType dtype, const std::byte* element) {
  return VisitElementType(dtype, [&]<typename T>(T) { return ShortestText(Load<T>(element)); });
}

std::string NumberToString(const Number& number) {
  return std::visit([](auto value) { return ShortestText(value); }, number);
}

std::optional<Pattern> MakePattern(const Number& number, DType dtype) {
  Pattern pattern{};
  if (!std::visit([&](auto value) { return EncodeElement(value, dtype, pattern.data()); },
                  number)) {
    return std::nullopt;
  }
  const size_t size = ElementSize(dtype);
  for (size_t i = size; i < pattern.size(); ++i) pattern[i] = pattern[i - size];
  return pattern;
}

}  // namespace batchwire
