#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace batchwire {

// Copies bytes that will have left the CPU's caches before anyone reads them. It writes past the
// caches, which spares reading the target, and evicting what is in use. Returns the target's end.
inline std::byte* CopyFar(const std::byte* source, size_t size, std::byte* target) {
#ifdef __SSE2__
  constexpr size_t kLine = 64;
  const size_t head = std::min(size, -reinterpret_cast<uintptr_t>(target) % kLine);
  target = std::copy_n(source, head, target);
  for (source += head, size -= head; size >= kLine; size -= kLine) {
    for (const std::byte* end = source + kLine; source < end; source += 16, target += 16) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(target),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(source)));
    }
  }
  _mm_sfence();
#endif
  return std::copy_n(source, size, target);
}

}  // namespace batchwire
