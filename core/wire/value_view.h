// Reads a serialized Value where it lies. Generated code makes several objects for each number or
// string, which costs many times what using them does. It is left only what is unusual.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

namespace batchwire {

// The one field of a Value.
struct ValueView {
  // Its number, which is 0 for null.
  int kind = 0;
  // For a varint or a double.
  uint64_t bits = 0;
  std::string_view bytes;
};

// Each returns nothing unless the bytes are as generated code would write them.

std::optional<ValueView> ViewValue(std::string_view value);
// Removes the first Value of a list, or the first Entry of a map.
std::optional<std::string_view> TakeItem(std::string_view& items);
// The key and the value.
std::optional<std::pair<std::string_view, std::string_view>> ViewEntry(std::string_view entry);

// Whether generated code can parse it, and it is nested no more than kMaxNesting deep.
bool IsValidValue(std::string_view value);

}  // namespace batchwire
