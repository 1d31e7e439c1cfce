// The envelope codec, against generated code. An input is a series of messages.
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/unknown_field_set.h>

#include <numeric>

#include "core/wire/envelope.h"
#include "tests/fuzz/harness.h"

namespace batchwire::fuzz {
namespace {

using google::protobuf::UnknownField;
using Request = v1::CollateRequest;

// As a transport would, the fuzzer admits only so much.
constexpr size_t kMostAdmitted = 4 * kMiB;
// As a length, all the rest of the input.
constexpr int kRest = 255;

// What a message leads to.
struct Outcome {
  enum Kind : uint8_t { kRefused, kPending, kFinished, kUnspecified };

  Kind kind = kRefused;
  // If finished, the whole request.
  std::string canonical = {};
};

// Reads messages with generated code, and joins fragments as session.proto says.
class Reference {
 public:
  size_t announced() const { return std::reduce(sizes_.begin(), sizes_.end()); }

  Outcome Add(const std::string& message) {
    Request request;
    const Outcome::Kind parsed = Parse(message, request);
    if (parsed != Outcome::kFinished) return {parsed};
    if (!sizes_.empty()) return AddFragment(request);
    if (Count(Request::kFragmentsFieldNumber) == 0) return {parsed, Canonical(request)};
    if (Count(Request::kFragmentsFieldNumber) != fields_.field_count()) return {};
    sizes_.assign(request.fragments().sizes().begin(), request.fragments().sizes().end());
    const bool is_valid = !sizes_.empty() && sizes_[0] > 0 && sizes_[0] <= INT32_MAX &&
                          std::ranges::max(sizes_) <= kMaxTensorBytes;
    return {is_valid ? Outcome::kPending : Outcome::kRefused};
  }

 private:
  Outcome::Kind Parse(const std::string& message, Request& request) {
    if (!request.ParseFromString(message)) return Outcome::kRefused;
    if (!fields_.ParseFromString(message)) return Outcome::kUnspecified;
    // No proto3 message has groups, though generated code would skip them.
    for (int i = 0; i < fields_.field_count(); ++i) {
      if (fields_.field(i).type() == UnknownField::TYPE_GROUP) return Outcome::kRefused;
    }
    return Outcome::kFinished;
  }

  // How often the last message has that field.
  int Count(int number) const {
    int count = 0;
    for (int i = 0; i < fields_.field_count(); ++i) {
      const UnknownField& field = fields_.field(i);
      if (field.number() == number && field.type() == UnknownField::TYPE_LENGTH_DELIMITED) ++count;
    }
    return count;
  }

  Outcome AddFragment(const Request& fragment) {
    if (fragment.buffers_size() != fields_.field_count()) return {};
    for (const std::string& bytes : fragment.buffers()) joined_ += bytes;
    if (joined_.size() > announced()) return {};
    if (joined_.size() < announced()) return {Outcome::kPending};

    Request request;
    const Outcome::Kind parsed = Parse(joined_.substr(0, sizes_[0]), request);
    if (parsed != Outcome::kFinished) return {parsed};
    if (Count(Request::kFragmentsFieldNumber) > 0 || request.buffers_size() > 0) return {};
    for (size_t i = 1, at = sizes_[0]; i < sizes_.size(); at += sizes_[i++])
      request.add_buffers(joined_.substr(at, sizes_[i]));
    sizes_.clear();
    joined_.clear();
    return {parsed, Canonical(request)};
  }

  google::protobuf::UnknownFieldSet fields_;
  std::vector<size_t> sizes_;
  std::string joined_;
};

// The codec leaves the header and the metadata for generated code to parse.
Outcome Complete(const Frame& frame) {
  Request request;
  if (!request.ParseFromString(frame.header)) return {};
  Require(request.metadata().empty() && request.buffers().empty(), "a header has no bulk");
  for (size_t row = 0; row < frame.metadata.num_rows(); ++row) {
    const TensorView value = frame.metadata[row];
    google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(value.data),
                                                 static_cast<int>(value.size_bytes()));
    input.SetRecursionLimit(google::protobuf::io::CodedInputStream::GetDefaultRecursionLimit() - 1);
    if (!request.add_metadata()->MergeFromCodedStream(&input) || !input.ConsumedEntireMessage())
      return {};
  }
  for (const Rope& buffer : frame.buffers) request.add_buffers(Joined(buffer));
  return {Outcome::kFinished, Canonical(request)};
}

// Gives the codec and the reference the same messages, and requires the same outcomes.
class Comparison {
 public:
  // The codec gets each message in slices of `slice_bytes`.
  explicit Comparison(int slice_bytes) : slice_bytes_(slice_bytes) {}

  bool is_over() const { return is_over_; }

  // Returns the frame that `message` finishes, if any.
  std::optional<Frame> Add(const std::string& message) {
    google::protobuf::io::ArrayInputStream slices(message.data(), static_cast<int>(message.size()),
                                                  slice_bytes_);
    const absl::Status status = decoder_.Add(slices, message.size());
    Require(status.ok() || absl::IsInvalidArgument(status), "bad bytes are an invalid argument");
    std::optional<Frame> frame = status.ok() ? decoder_.TakeFinished() : std::nullopt;
    const Outcome ours =
        frame ? Complete(*frame) : Outcome{status.ok() ? Outcome::kPending : Outcome::kRefused};
    const Outcome theirs = reference_.Add(message);
    is_over_ = theirs.kind == Outcome::kRefused || theirs.kind == Outcome::kUnspecified;
    if (theirs.kind == Outcome::kUnspecified) return std::nullopt;
    Require(ours.kind == theirs.kind, "both accept, or both refuse");
    Require(ours.canonical == theirs.canonical, "both read the same");
    if (ours.kind == Outcome::kPending) {
      Require(decoder_.next_size() == reference_.announced(), "the announced size is the sum");
      is_over_ = reference_.announced() > kMostAdmitted;
    }
    if (ours.kind != Outcome::kFinished) return std::nullopt;
    Require(std::ranges::all_of(frame->buffers, IsOneAlignedPiece),
            "a buffer is one aligned piece");
    return frame;
  }

 private:
  const int slice_bytes_;
  FrameDecoder decoder_;
  Reference reference_;
  bool is_over_ = false;
};

// A buffer in three pieces, of sizes at which the encoder changes its ways.
Rope ChooseRope(Choices& choices) {
  static const Buffer noise = Buffer::FromString(RandomInputs(1, kMiB + kKiB)[0]);
  const size_t middle = choices.OneIn(256) && choices.OneIn(256)
                            ? kMiB - choices.Below(256)
                            : choices.Pick<size_t>({0, 1, 128, 2 * kKiB - 1, 2 * kKiB});
  return {noise.Slice(0, choices.Below(3)), noise.Slice(3, middle), noise.Slice(1, middle % 2)};
}

void CheckRoundTrip(const Frame& frame, size_t largest_whole) {
  Comparison receiver(4096);
  std::optional<Frame> received;
  const std::deque<Rope> messages = EncodeFrame(frame, largest_whole);
  for (const Rope& message : messages) {
    Require(!received && !receiver.is_over(), "every encoded message is needed and accepted");
    Require(RopeSize(message) <= (messages.size() == 1 ? largest_whole : kLargestRequest),
            "an encoded message is within its limit");
    received = receiver.Add(Joined(message));
  }
  Require(received && Complete(*received).canonical == Complete(frame).canonical,
          "decoding undoes encoding");
}

}  // namespace

void TestInput(absl::string_view input) {
  Choices choices(input);
  Choices options(choices.Bytes(6));
  Comparison receiver(options.Pick({4096, 1, 3, 16}));
  const auto largest_whole = options.Pick<size_t>({kLargestResponse, 0, 64, kLargestRequest});
  const Rope extra = ChooseRope(options);
  std::optional<Frame> last;
  while (!choices.empty() && !receiver.is_over()) {
    const int length = choices.Below(256);
    const std::string message(choices.Bytes(length == kRest ? SIZE_MAX : length));
    if (std::optional<Frame> frame = receiver.Add(message)) last = std::move(frame);
  }
  // A large message must have a first part.
  if (!last || last->header.empty()) return;
  if (RopeSize(extra) > 0) last->buffers.push_back(extra);
  CheckRoundTrip(*last, largest_whole);
}

std::vector<std::string> Seeds() {
  Request chunk;
  chunk.mutable_chunk()->set_num_samples(2);
  chunk.mutable_chunk()->add_fields()->add_path()->set_name("x");
  chunk.add_metadata();
  chunk.add_metadata()->mutable_list_value()->add_values()->set_string_value("text");
  for (const char* bytes : {"first", "", "second"}) chunk.add_buffers(bytes);
  Request spec;
  spec.mutable_spec()->mutable_strategy()->mutable_pad()->set_double_value(0.5);
  spec.set_concurrent_reads(true);

  std::vector<std::string> seeds;
  for (const Request& request : {chunk, spec}) {
    for (const size_t largest_whole : {size_t{0}, kLargestRequest}) {
      std::string& seed = seeds.emplace_back(6, '\1');
      for (const Rope& message : EncodeFrame(FrameOf(Canonical(request)), largest_whole))
        seed += static_cast<char>(RopeSize(message)) + Joined(message);
    }
  }
  return seeds;
}

}  // namespace batchwire::fuzz
