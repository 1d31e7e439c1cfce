#include "core/wire/envelope.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <random>

#include "core/collate/collator.h"
#include "core/execute/cpu.h"
#include "core/wire/data_codec.h"
#include "tests/support/matchers.h"

namespace batchwire {
namespace {

std::string Flatten(const Rope& rope) {
  std::string bytes;
  for (const Buffer& piece : rope) absl::StrAppend(&bytes, piece.view());
  return bytes;
}

// The bytes arrive in slices of seven.
absl::Status Feed(FrameDecoder& decoder, const std::string& message) {
  google::protobuf::io::ArrayInputStream slices(message.data(), static_cast<int>(message.size()),
                                                7);
  return decoder.Add(slices, message.size());
}

Frame Decode(const std::vector<std::string>& messages) {
  FrameDecoder decoder;
  for (const std::string& message : messages) EXPECT_EQ(Feed(decoder, message), absl::OkStatus());
  return Must(decoder.TakeFinished());
}

std::vector<std::string> Encode(const Frame& frame, size_t largest_whole) {
  std::vector<std::string> messages;
  for (const Rope& message : EncodeFrame(frame, largest_whole))
    messages.push_back(Flatten(message));
  return messages;
}

// Two samples of 2 and `length` int8s, a field without bytes, and metadata for the second.
v1::CollateRequest MakeRequest(size_t length) {
  v1::CollateRequest request;
  request.mutable_chunk()->set_num_samples(2);
  v1::Field& field = *request.mutable_chunk()->add_fields();
  field.add_path()->set_name("x");
  field.set_dtype(v1::DTYPE_INT8);
  field.set_buffer(1);
  for (const size_t extent : {size_t{2}, length}) {
    field.add_ranks(1);
    field.add_shape(static_cast<int64_t>(extent));
  }
  request.mutable_chunk()->add_fields()->set_dtype(v1::DTYPE_NONE);
  request.add_buffers();
  std::string& bytes = *request.add_buffers();
  for (size_t i = 0; i < 2 + length; ++i) bytes.push_back(static_cast<char>(i % 251));
  request.add_metadata();
  request.add_metadata()->mutable_list_value()->add_values()->set_string_value("a");
  return request;
}

TEST(EnvelopeTest, AgreesWithGeneratedCodeInBothDirections) {
  for (const size_t length : {0, 5000}) {
    const std::string generated = MakeRequest(length).SerializeAsString();
    EXPECT_THAT(Encode(Decode({generated}), kLargestResponse), testing::ElementsAre(generated));
  }
}

TEST(EnvelopeTest, FragmentsStayWithinTheLimitAndJoinUp) {
  const std::string generated = MakeRequest(3 * kMiB).SerializeAsString();
  const std::vector<std::string> messages = Encode(Decode({generated}), kLargestRequest);
  EXPECT_EQ(messages.size(), 5);
  for (const std::string& message : messages) EXPECT_LE(message.size(), kLargestRequest);
  EXPECT_TRUE(Encode(Decode(messages), kLargestResponse) == std::vector{generated});
}

TEST(EnvelopeTest, RefusesMoreBytesThanWereAnnounced) {
  v1::CollateRequest announcement;
  announcement.mutable_fragments()->add_sizes(2);
  v1::CollateRequest fragment;
  fragment.add_buffers("abc");
  FrameDecoder decoder;
  ASSERT_EQ(Feed(decoder, announcement.SerializeAsString()), absl::OkStatus());
  EXPECT_EQ(decoder.next_size(), 2);
  EXPECT_THAT(Feed(decoder, fragment.SerializeAsString()),
              Fails(absl::StatusCode::kInvalidArgument, "more bytes"));
}

TEST(EnvelopeTest, RefusesATagOrALengthOfOverFiveBytesAsGeneratedCodeDoes) {
  // One buffer, "a", whose tag and length are padded with zero digits.
  const auto padded = [](char value, size_t size) {
    return static_cast<char>(value | 0x80) + std::string(size - 2, '\x80') + '\0';
  };
  for (const auto& [tag_size, length_size] : {std::pair(5, 5), {6, 5}, {5, 6}}) {
    const std::string message = padded(15 << 3 | 2, tag_size) + padded(1, length_size) + "a";
    const bool is_valid = tag_size == length_size;
    EXPECT_EQ(v1::CollateRequest().ParseFromString(message), is_valid);
    FrameDecoder decoder;
    EXPECT_EQ(Feed(decoder, message).ok(), is_valid) << absl::CEscape(message);
  }
}

std::string Announcement(uint64_t size) {
  v1::CollateRequest request;
  request.mutable_fragments()->add_sizes(size);
  return request.SerializeAsString();
}

TEST(EnvelopeTest, RefusesAnAnnouncementThatWouldHideAnotherField) {
  std::array<v1::CollateRequest, 3> others;
  others[0].mutable_chunk();
  others[1].add_metadata();
  others[2].add_buffers();
  for (const v1::CollateRequest& other : others) {
    FrameDecoder decoder;
    EXPECT_THAT(Feed(decoder, Announcement(2) + other.SerializeAsString()),
                Fails(absl::StatusCode::kInvalidArgument, "both fragments and another field"));
  }
}

TEST(EnvelopeTest, MergesFragmentsThatAreGivenTwice) {
  FrameDecoder decoder;
  ASSERT_EQ(Feed(decoder, Announcement(2) + Announcement(5)), absl::OkStatus());
  EXPECT_EQ(decoder.next_size(), 7);
}

// Returns whether the message got as far as a batch.
bool DecodeAndPad(const std::string& message) {
  FrameDecoder decoder;
  std::optional<Frame> frame = Feed(decoder, message).ok() ? decoder.TakeFinished() : std::nullopt;
  v1::CollateRequest header;
  if (!frame || !header.ParseFromString(frame->header) || !header.has_chunk()) return false;
  const absl::StatusOr<Chunk> chunk = DecodeChunk(header.chunk(), *std::move(frame), 0);
  if (!chunk.ok()) return false;
  absl::StatusOr<Plan> plan = Must(Collator::Create({Pad{}})).MakePlan(*chunk);
  return plan.ok() && plan->size_bytes() < kMiB && Execute(*plan).ok();
}

TEST(EnvelopeTest, AcceptsNoCorruptionThatGeneratedCodeRefuses) {
  const std::string intact = MakeRequest(3).SerializeAsString();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int num_accepted = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string message =
        intact.substr(0, round % 8 == 0 ? 1 + random() % intact.size() : intact.size());
    for (int i = 0; i <= round % 3; ++i)
      message[random() % message.size()] = static_cast<char>(random() % 128);
    if (!DecodeAndPad(message)) continue;
    ++num_accepted;
    EXPECT_TRUE(v1::CollateRequest().ParseFromString(message)) << absl::CEscape(message);
  }
  EXPECT_GT(num_accepted, 100);
}

}  // namespace
}  // namespace batchwire
