// Makes Python objects of serialized Values.

#include "client/python/native/array_output.h"
#include "client/python/native/errors.h"
#include "client/python/native/types.h"
#include "client/python/native/values.h"
#include "core/wire/data_codec.h"
#include "core/wire/value_view.h"

namespace batchwire::python {
namespace {

// Above what a server lets through, where a list takes fewer messages than a map.
constexpr size_t kDeepestContainer = 2 * kMaxNesting;

[[noreturn]] void RaiseMalformed() {
  Raise(absl::DataLossError("a batch holds a malformed Value"));
}

template <typename Message>
Message ParseOrRaise(std::string_view bytes) {
  Message message;
  if (bytes.size() > INT32_MAX ||
      !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    RaiseMalformed();
  return message;
}

nb::object DecodeArray(const v1::Value::Array& array) {
  const DType dtype = Unwrap(DecodeDType(array.dtype()));
  if (!IsNumeric(dtype) || Unwrap(CheckedByteSize(dtype, array.shape())) != array.data().size())
    RaiseMalformed();
  return CopyArray({dtype, array.shape(), reinterpret_cast<const std::byte*>(array.data().data())},
                   array.framework() == "torch" ? Framework::kTorch : Framework::kNumpy);
}

// These return null unless the bytes are as generated code would write them.
nb::object DecodeUsual(std::string_view encoded, size_t depth);

nb::object DecodeList(std::string_view items, size_t depth) {
  nb::list list;
  while (!items.empty()) {
    const std::optional<std::string_view> item = TakeItem(items);
    const nb::object value = item ? DecodeUsual(*item, depth) : nb::object();
    if (!value.is_valid()) return {};
    list.append(value);
  }
  return list;
}

nb::object DecodeMap(std::string_view items, size_t depth) {
  nb::dict map;
  while (!items.empty()) {
    const auto entry = TakeItem(items).and_then(ViewEntry);
    if (!entry) return {};
    const nb::object key = DecodeUsual(entry->first, depth);
    const nb::object value = DecodeUsual(entry->second, depth);
    if (!key.is_valid() || !value.is_valid()) return {};
    map[key] = value;
  }
  return map;
}

nb::object DecodeUsual(std::string_view encoded, size_t depth) {
  const std::optional<ValueView> view = ViewValue(encoded);
  if (!view || depth > kDeepestContainer) return {};
  const auto [kind, bits, bytes] = *view;
  switch (kind) {
    case v1::Value::kBoolValue:
      return nb::bool_(bits != 0);
    case v1::Value::kIntValue:
      return nb::int_(static_cast<int64_t>(bits >> 1 ^ -(bits & 1)));
    case v1::Value::kUintValue:
      return nb::int_(bits);
    case v1::Value::kDoubleValue:
      return nb::float_(std::bit_cast<double>(bits));
    case v1::Value::kStringValue:
    case v1::Value::kSurrogateStringValue:
      return TextFrom(bytes.data(), bytes.size());
    case v1::Value::kBytesValue:
      return nb::bytes(bytes.data(), bytes.size());
    case v1::Value::kListValue:
      return DecodeList(bytes, depth + 1);
    case v1::Value::kTupleValue: {
      const nb::object list = DecodeList(bytes, depth + 1);
      return list.is_valid() ? nb::tuple(list) : list;
    }
    case v1::Value::kMapValue:
      return DecodeMap(bytes, depth + 1);
    case v1::Value::kArrayValue:
      return DecodeArray(ParseOrRaise<v1::Value::Array>(bytes));
    default:
      return nb::none();
  }
}

}  // namespace

nb::object DecodeValue(absl::string_view encoded) {
  const std::string_view bytes(encoded.data(), encoded.size());
  if (nb::object object = DecodeUsual(bytes, 0); object.is_valid()) return object;
  auto value = ParseOrRaise<v1::Value>(bytes);
  value.DiscardUnknownFields();
  nb::object object = DecodeUsual(value.SerializeAsString(), 0);
  if (!object.is_valid()) RaiseMalformed();
  return object;
}

nb::list DecodeMetadata(const Column& metadata, size_t num_samples) {
  nb::list values;
  for (size_t row = 0; row < num_samples; ++row)
    values.append(metadata.runs.empty() ? nb::none() : DecodeValue(metadata[row].bytes()));
  return values;
}

}  // namespace batchwire::python
