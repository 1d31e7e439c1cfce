// Floats narrower than float32, as bit patterns.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace batchwire {

// A float with IEEE 754's layout: a sign, `kExponentBits` and `kFractionBits`.
template <int kExponentBits, int kFractionBits>
struct SmallFloat {
  static constexpr uint32_t kBias = (1U << (kExponentBits - 1)) - 1;
  static constexpr int kDroppedBits = 23 - kFractionBits;
  static constexpr int kSignBit = kExponentBits + kFractionBits;
  static constexpr uint32_t kInfinity = ((1U << kExponentBits) - 1) << kFractionBits;
  static constexpr uint32_t kFloatInfinity = 0x7F800000;
  // The difference between the two exponent biases, in a float's exponent field.
  static constexpr uint32_t kRebias = (127 - kBias) << 23;

  // The pattern nearest to |value|, ties to even, as if exponents had no upper limit.
  static uint32_t RoundMagnitude(float value) {
    const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
    const uint32_t half_less_one = (1U << (kDroppedBits - 1)) - 1;
    const uint32_t normal =
        (bits - kRebias + half_less_one + ((bits >> kDroppedBits) & 1)) >> kDroppedBits;
    if constexpr (kExponentBits == 8) return normal;
    // Next to this power of two, a float's last place is one subnormal step: the adder rounds.
    constexpr uint32_t kAnchor = kRebias + ((kDroppedBits + 1U) << 23);
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::fabs(value) + std::bit_cast<float>(kAnchor)) - kAnchor;
    // A branch around the addition would keep loops from vectorising.
    const uint32_t is_subnormal = -static_cast<uint32_t>(bits < kRebias + (1U << 23));
    return (subnormal & is_subnormal) | (normal & ~is_subnormal);
  }

  static uint32_t Encode(float value) {
    const uint32_t sign = std::bit_cast<uint32_t>(value) >> 31 << kSignBit;
    // A NaN rounds to infinity, and then gets its quiet bit.
    return sign | std::min(RoundMagnitude(value), kInfinity) |
           static_cast<uint32_t>(std::isnan(value)) << (kFractionBits - 1);
  }

  static float Decode(uint32_t pattern) {
    const uint32_t magnitude = pattern & ((1U << kSignBit) - 1);
    uint32_t bits = magnitude << kDroppedBits;
    if constexpr (kExponentBits < 8) {
      // Multiplying rebiases the exponent, and normalises subnormals on the way.
      const float scaled =
          std::bit_cast<float>(bits) * std::bit_cast<float>(kRebias + (127U << 23));
      bits = magnitude >= kInfinity ? bits | kFloatInfinity : std::bit_cast<uint32_t>(scaled);
    }
    return std::bit_cast<float>(bits | pattern >> kSignBit << 31);
  }
};

// Narrows to a float whose last bit is set if anything was lost. Rounding that again to a smaller
// float gives what rounding `value` once would have.
template <typename Wide>
float RoundToOdd(Wide value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const uint32_t overshot = std::fabs(nearest) > std::fabs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - overshot) | 1);
}

}  // namespace batchwire
