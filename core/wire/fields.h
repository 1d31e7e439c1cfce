// Protobuf's encoding of fields, for the few messages that are written or read by hand.
#pragma once

#include <cstdint>
#include <string>

namespace batchwire {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

constexpr uint32_t Tag(uint32_t field, WireType type) { return field << 3 | type; }

inline void AppendVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

// A tag, and a varint's value or a delimited field's length.
inline void AppendPrefix(uint32_t tag, uint64_t value, std::string& out) {
  AppendVarint(tag, out);
  AppendVarint(value, out);
}

}  // namespace batchwire
