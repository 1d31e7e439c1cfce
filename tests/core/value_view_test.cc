#include "core/wire/value_view.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <random>

#include "batchwire/v1/data.pb.h"

namespace batchwire {
namespace {

TEST(ValueViewTest, ChangedBytesAreValidExactlyIfGeneratedCodeParsesThem) {
  v1::Value value;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(map_value {
           entries { key { string_value: "caf\303\251" } value { double_value: 0.5 } }
           entries { value { tuple_value { values { int_value: -300 } values {} } } }
           entries { key { bytes_value: "\377" } value { array_value { shape: 2 data: "ab" } } }
           entries { key { string_value: "k" } value { list_value { values { bool_value: true } } } }
         })",
      &value));
  const std::string original = value.SerializeAsString();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int num_valid = 0;
  for (int i = 0; i < 2000; ++i) {
    std::string bytes = original;
    for (int n = i % 3; n > 0; --n)
      bytes[random() % bytes.size()] ^= static_cast<char>(1 << random() % 8);
    const bool parses = v1::Value().ParseFromString(bytes);
    ASSERT_EQ(IsValidValue(bytes), parses) << testing::PrintToString(bytes);
    num_valid += parses && bytes != original ? 1 : 0;
  }
  EXPECT_GT(num_valid, 100);
}

TEST(ValueViewTest, MapsMayNest32Deep) {
  v1::Value value;
  v1::Value* innermost = &value;
  for (int depth = 1; depth <= 33; ++depth) {
    innermost = innermost->mutable_map_value()->add_entries()->mutable_value();
    EXPECT_EQ(IsValidValue(value.SerializeAsString()), depth <= 32);
  }
}

}  // namespace
}  // namespace batchwire
