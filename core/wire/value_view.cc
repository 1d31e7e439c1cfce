#include "core/wire/value_view.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>

#include "batchwire/v1/data.pb.h"
#include "core/base/limits.h"
#include "core/wire/fields.h"

namespace batchwire {
namespace {

using v1::Value;

// A map takes three messages per level, and an array one more.
constexpr int kDeepestMessage = 3 * kMaxNesting + 1;

constexpr char DelimitedByte(int field) { return static_cast<char>(Tag(field, kDelimited)); }

bool TakeVarint(std::string_view& bytes, size_t longest, uint64_t& value) {
  value = 0;
  for (size_t i = 0; i < std::min(bytes.size(), longest); ++i) {
    const auto byte = static_cast<uint8_t>(bytes[i]);
    value |= uint64_t{byte & 0x7FU} << (7 * i);
    if (byte >= 0x80) continue;
    bytes.remove_prefix(i + 1);
    return true;
  }
  return false;
}

std::optional<std::string_view> TakeDelimited(std::string_view& bytes, int field) {
  if (!bytes.starts_with(DelimitedByte(field))) return std::nullopt;
  std::string_view rest = bytes.substr(1);
  uint64_t size = 0;
  if (!TakeVarint(rest, 5, size) || size > rest.size()) return std::nullopt;
  bytes = rest.substr(size);
  return rest.substr(0, size);
}

bool ParsesWithin(std::string_view value, int depth) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(value.data()),
                                               static_cast<int>(value.size()));
  input.SetRecursionLimit(depth);
  return Value().MergeFromCodedStream(&input) && input.ConsumedEntireMessage();
}

// `depth` is how many more messages may be nested in it.
bool IsValidWithin(std::string_view value, int depth) {
  const std::optional<ValueView> view = ViewValue(value);
  if (!view || depth < 3 || view->kind == Value::kArrayValue) return ParsesWithin(value, depth);
  std::string_view rest = view->bytes;
  if (view->kind == Value::kStringValue) {
    const auto all_bits = std::ranges::fold_left(rest, char{0}, std::bit_or<char>());
    return (all_bits & 0x80) == 0 || ParsesWithin(value, depth);
  }
  const bool is_map = view->kind == Value::kMapValue;
  if (!is_map && view->kind != Value::kListValue && view->kind != Value::kTupleValue) return true;
  while (!rest.empty()) {
    const std::optional<std::string_view> item = TakeItem(rest);
    const auto entry = item && is_map ? ViewEntry(*item) : std::nullopt;
    if (!item || (is_map && !entry)) return ParsesWithin(value, depth);
    if (is_map ? !IsValidWithin(entry->first, depth - 3) || !IsValidWithin(entry->second, depth - 3)
               : !IsValidWithin(*item, depth - 2))
      return false;
  }
  return true;
}

}  // namespace

std::optional<ValueView> ViewValue(std::string_view value) {
  if (value.empty()) return ValueView();
  ValueView view{.kind = static_cast<uint8_t>(value[0]) >> 3};
  const int wire_type = value[0] & 7;
  switch (view.kind) {
    case Value::kBoolValue:
    case Value::kIntValue:
    case Value::kUintValue:
      value.remove_prefix(1);
      if (wire_type != kVarint || !TakeVarint(value, 10, view.bits) || !value.empty()) break;
      return view;
    case Value::kDoubleValue:
      if (wire_type != kFixed64 || value.size() != 1 + sizeof(view.bits)) break;
      std::memcpy(&view.bits, &value[1], sizeof(view.bits));
      return view;
    default:
      const std::optional<std::string_view> bytes = TakeDelimited(value, view.kind);
      if (!bytes || !value.empty() || view.kind == 0 || view.kind > Value::kSurrogateStringValue)
        break;
      view.bytes = *bytes;
      return view;
  }
  return std::nullopt;
}

std::optional<std::string_view> TakeItem(std::string_view& items) {
  static_assert(int{Value::List::kValuesFieldNumber} == Value::Map::kEntriesFieldNumber);
  return TakeDelimited(items, Value::List::kValuesFieldNumber);
}

std::optional<std::pair<std::string_view, std::string_view>> ViewEntry(std::string_view entry) {
  const auto key = TakeDelimited(entry, Value::Entry::kKeyFieldNumber);
  const auto value = TakeDelimited(entry, Value::Entry::kValueFieldNumber);
  if (!entry.empty()) return std::nullopt;
  return std::pair(key.value_or(""), value.value_or(""));
}

bool IsValidValue(std::string_view value) { return IsValidWithin(value, kDeepestMessage); }

}  // namespace batchwire
