#include "tests/fuzz/mutator.h"

#include <array>
#include <bit>

namespace batchwire::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

void Collect(Message& message, std::vector<Message*>& all) {
  all.push_back(&message);
  const Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) Collect(*reflection.MutableMessage(&message, field), all);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i)
      Collect(*reflection.MutableRepeatedMessage(&message, field, i), all);
  }
}

// Mostly small, and otherwise beside a power of two, where limits lie.
uint64_t RandomInteger(std::minstd_rand& random) {
  constexpr std::array kPowers = {3, 5, 8, 12, 16, 24, 31, 32, 38, 46, 62, 63};
  const uint64_t limit = uint64_t{1} << kPowers[random() % kPowers.size()];
  const uint64_t magnitude = random() % 3 != 0 ? random() % 5 : limit + random() % 3 - 1;
  return random() % 8 == 0 ? -magnitude : magnitude;
}

std::string MutatedText(std::string text, bool is_bytes) {
  const size_t size = text.size();
  text.resize(size + 8);
  text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
  for (char& letter : text) letter = static_cast<char>(is_bytes ? letter : letter & 0x7F);
  return text;
}

// Sets a singular field, or adds to a repeated one.
void Put(Message& message, const FieldDescriptor* field, std::minstd_rand& random) {
  const Reflection& with = *message.GetReflection();
  const auto put = [&](auto set, auto add, auto value) {
    (with.*(field->is_repeated() ? add : set))(&message, field, value);
  };
  const uint64_t number = RandomInteger(random);
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return put(&Reflection::SetInt32, &Reflection::AddInt32, static_cast<int32_t>(number));
    case FieldDescriptor::CPPTYPE_INT64:
      return put(&Reflection::SetInt64, &Reflection::AddInt64, static_cast<int64_t>(number));
    case FieldDescriptor::CPPTYPE_UINT32:
      return put(&Reflection::SetUInt32, &Reflection::AddUInt32, static_cast<uint32_t>(number));
    case FieldDescriptor::CPPTYPE_UINT64:
      return put(&Reflection::SetUInt64, &Reflection::AddUInt64, number);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return put(&Reflection::SetDouble, &Reflection::AddDouble, std::bit_cast<double>(number));
    case FieldDescriptor::CPPTYPE_BOOL:
      return put(&Reflection::SetBool, &Reflection::AddBool, number != 0);
    case FieldDescriptor::CPPTYPE_ENUM:
      return put(&Reflection::SetEnumValue, &Reflection::AddEnumValue,
                 static_cast<int>(random() % (field->enum_type()->value_count() + 2)) - 1);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return Mutate(field->is_repeated() ? *with.AddMessage(&message, field)
                                         : *with.MutableMessage(&message, field),
                    random);
    default:
      const bool is_bytes = field->type() == FieldDescriptor::TYPE_BYTES;
      if (field->is_repeated()) return with.AddString(&message, field, MutatedText("", is_bytes));
      with.SetString(&message, field, MutatedText(with.GetString(message, field), is_bytes));
  }
}

}  // namespace

void Mutate(Message& message, std::minstd_rand& random) {
  std::vector<Message*> all;
  Collect(message, all);
  Message& target = *all[random() % all.size()];
  const int num_fields = target.GetDescriptor()->field_count();
  if (num_fields == 0) return;
  const FieldDescriptor* field =
      target.GetDescriptor()->field(static_cast<int>(random() % num_fields));
  const Reflection& with = *target.GetReflection();
  if (random() % 8 == 0) return with.ClearField(&target, field);
  const int size = field->is_repeated() ? with.FieldSize(target, field) : 0;
  if (size == 0) return Put(target, field, random);

  const auto index = static_cast<int>(random() % size);
  enum Change : uint8_t { kRemove, kReplace, kInsert, kCopy, kNumChanges };
  const auto change = static_cast<Change>(random() % kNumChanges);
  if (change == kCopy && field->message_type() != nullptr) {
    with.AddMessage(&target, field)->CopyFrom(with.GetRepeatedMessage(target, field, index));
  } else if (change != kRemove) {
    Put(target, field, random);
  }
  with.SwapElements(&target, field, index, with.FieldSize(target, field) - 1);
  if (change <= kReplace) with.RemoveLast(&target, field);
}

}  // namespace batchwire::fuzz
