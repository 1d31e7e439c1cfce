#include "client/cpp/json.h"

#include <google/protobuf/util/json_util.h>
#include <google/protobuf/wrappers.pb.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace batchwire {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

template <typename Wrapper, typename Value>
std::string Literal(const Value& value) {
  Wrapper wrapper;
  wrapper.set_value(value);
  std::string json;
  return google::protobuf::util::MessageToJsonString(wrapper, &json).ok() ? json : "null";
}

// `index` is negative for a field that isn't repeated.
std::string ValueJson(const Message& message, const FieldDescriptor* field, int index) {
  const google::protobuf::Reflection& read = *message.GetReflection();
#define BW_GET(Type) \
  (index < 0 ? read.Get##Type(message, field) : read.GetRepeated##Type(message, field, index))
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ToJson(BW_GET(Message));
    case FieldDescriptor::CPPTYPE_STRING:
      return field->type() == FieldDescriptor::TYPE_BYTES
                 ? Literal<google::protobuf::BytesValue>(BW_GET(String))
                 : Literal<google::protobuf::StringValue>(BW_GET(String));
    case FieldDescriptor::CPPTYPE_ENUM: {
      const std::string name(BW_GET(Enum)->name());
      return absl::StrCat("\"", absl::AsciiStrToLower(name.substr(name.rfind('_') + 1)), "\"");
    }
    case FieldDescriptor::CPPTYPE_BOOL:
      return BW_GET(Bool) ? "true" : "false";
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return Literal<google::protobuf::DoubleValue>(BW_GET(Double));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return Literal<google::protobuf::FloatValue>(BW_GET(Float));
    case FieldDescriptor::CPPTYPE_INT32:
      return absl::StrCat(BW_GET(Int32));
    case FieldDescriptor::CPPTYPE_INT64:
      return absl::StrCat(BW_GET(Int64));
    case FieldDescriptor::CPPTYPE_UINT32:
      return absl::StrCat(BW_GET(UInt32));
    default:
      return absl::StrCat(BW_GET(UInt64));
  }
#undef BW_GET
}

}  // namespace

std::string ToJson(const Message& message) {
  const google::protobuf::Reflection& read = *message.GetReflection();
  std::vector<std::string> entries;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->has_presence() && !read.HasField(message, field)) continue;
    std::vector<std::string> values(field->is_repeated() ? read.FieldSize(message, field) : 0);
    for (size_t j = 0; j < values.size(); ++j)
      values[j] = ValueJson(message, field, static_cast<int>(j));
    entries.push_back(absl::StrCat("\"", std::string(field->name()), "\": ",
                                   field->is_repeated()
                                       ? absl::StrCat("[", absl::StrJoin(values, ", "), "]")
                                       : ValueJson(message, field, -1)));
  }
  return absl::StrCat("{", absl::StrJoin(entries, ", "), "}");
}

}  // namespace batchwire
