#include "core/wire/envelope.h"

#include <google/protobuf/io/coded_stream.h>

#include "absl/strings/str_cat.h"
#include "batchwire/v1/service.pb.h"
#include "core/base/status_macros.h"
#include "core/wire/fields.h"

namespace batchwire {
namespace {

using google::protobuf::io::CodedInputStream;

// Every request and response has these under the same numbers.
constexpr uint32_t kFragmentsTag = Tag(v1::CollateRequest::kFragmentsFieldNumber, kDelimited);
constexpr uint32_t kMetadataTag = Tag(v1::CollateRequest::kMetadataFieldNumber, kDelimited);
constexpr uint32_t kBuffersTag = Tag(v1::CollateRequest::kBuffersFieldNumber, kDelimited);

constexpr int kLongestVarint32 = 5;
constexpr size_t kLongestPrefix = 11;  // A tag and a length.
// Smaller pieces are cheaper to copy than to keep track of.
constexpr size_t kSmallestShared = 2 * kKiB;
// One for each field, and for each tensor that a strategy may add.
constexpr size_t kMaxBuffers = 2 * kMaxFields;

Rope EncodeWhole(std::string head, const std::vector<Rope>& buffers) {
  Rope message;
  for (const Rope& buffer : buffers) {
    AppendPrefix(kBuffersTag, RopeSize(buffer), head);
    for (const Buffer& piece : buffer) {
      if (piece.size() < kSmallestShared) {
        absl::StrAppend(&head, piece.view());
        continue;
      }
      if (!head.empty()) message.push_back(Buffer::FromString(std::exchange(head, {})));
      message.push_back(piece);
    }
  }
  if (!head.empty()) message.push_back(Buffer::FromString(std::move(head)));
  return message;
}

std::deque<Rope> EncodeFragments(std::string head, const std::vector<Rope>& buffers,
                                 size_t fragment_bytes) {
  v1::CollateRequest announcement;
  announcement.mutable_fragments()->add_sizes(head.size());
  Rope pieces = {Buffer::FromString(std::move(head))};
  for (const Rope& buffer : buffers) {
    announcement.mutable_fragments()->add_sizes(RopeSize(buffer));
    pieces.insert(pieces.end(), buffer.begin(), buffer.end());
  }
  std::deque<Rope> messages = {{Buffer::FromString(announcement.SerializeAsString())}};
  std::vector<Rope> fragment(1);
  size_t room = fragment_bytes;
  const auto flush = [&] {
    messages.push_back(EncodeWhole({}, fragment));
    fragment[0].clear();
    room = fragment_bytes;
  };
  for (const Buffer& piece : pieces) {
    for (size_t at = 0; at < piece.size();) {
      if (room == 0) flush();
      const size_t bytes = std::min(room, piece.size() - at);
      fragment[0].push_back(piece.Slice(at, bytes));
      at += bytes;
      room -= bytes;
    }
  }
  flush();
  return messages;
}

absl::Status Malformed() {
  return absl::InvalidArgumentError(
      "a message is not valid protobuf; serialize it from service.proto");
}

absl::Status BadFragments(absl::string_view problem) {
  return absl::InvalidArgumentError(absl::StrCat(problem, "; see Fragments in service.proto"));
}

absl::Status BadSizes() {
  return BadFragments(
      absl::StrCat("fragments must give the size of a message under 2 GiB, then those of at most ",
                   kMaxBuffers, " buffers"));
}

// Returns 0 for a bad one. CodedInputStream would cut a longer tag down to another field's.
uint32_t ReadTag(CodedInputStream& input) {
  const int start = input.CurrentPosition();
  const uint32_t tag = input.ReadTag();
  return input.CurrentPosition() - start <= kLongestVarint32 ? tag : 0;
}

bool ReadLength(CodedInputStream& input, int& length) {
  const int start = input.CurrentPosition();
  return input.ReadVarintSizeAsInt(&length) && length <= input.BytesUntilLimit() &&
         input.CurrentPosition() - start <= kLongestVarint32;
}

bool AppendBytes(CodedInputStream& input, int length, std::string& out) {
  out.resize(out.size() + length);
  return input.ReadRaw(out.data() + out.size() - length, length);
}

bool CopyField(CodedInputStream& input, uint32_t tag, std::string& out) {
  AppendVarint(tag, out);
  uint64_t value = 0;
  int length = 0;
  switch (tag & 7) {
    case kVarint:
      if (!input.ReadVarint64(&value)) return false;
      AppendVarint(value, out);
      return true;
    case kDelimited:
      if (!ReadLength(input, length)) return false;
      AppendVarint(length, out);
      return AppendBytes(input, length, out);
    case kFixed64:
      return AppendBytes(input, 8, out);
    case kFixed32:
      return AppendBytes(input, 4, out);
    default:
      return false;
  }
}

// A message as it stands, which may be an announcement.
struct Envelope {
  Frame frame;
  std::optional<v1::Fragments> fragments;
};

absl::StatusOr<Envelope> DecodeMessage(CodedInputStream& input) {
  Envelope message;
  Frame& frame = message.frame;
  ColumnBuilder metadata;
  std::string values;
  size_t num_values = 0;
  while (input.BytesUntilLimit() > 0) {
    const uint32_t tag = ReadTag(input);
    if (tag != kBuffersTag && tag != kMetadataTag && tag != kFragmentsTag) {
      if (tag == 0 || !CopyField(input, tag, frame.header)) return Malformed();
      continue;
    }
    int length = 0;
    if (!ReadLength(input, length)) return Malformed();
    if (tag == kBuffersTag) {
      BW_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(length));
      if (!input.ReadRaw(buffer.data(), length)) return Malformed();
      frame.buffers.push_back({std::move(buffer)});
    } else if (tag == kMetadataTag) {
      if (!AppendBytes(input, length, values)) return Malformed();
      if (length > 0) metadata.Describe(num_values, DType::kValue, {length});
      ++num_values;
    } else {
      // As in generated code, a message that is given twice is merged.
      if (!message.fragments) message.fragments.emplace();
      std::string bytes;
      if (!AppendBytes(input, length, bytes) || !message.fragments->MergeFromString(bytes))
        return Malformed();
    }
    if (frame.buffers.size() > kMaxBuffers || num_values > kMaxSamples) {
      return absl::ResourceExhaustedError(absl::StrCat("a message has over ", kMaxBuffers,
                                                       " buffers or ", kMaxSamples,
                                                       " metadata values; send smaller chunks"));
    }
  }
  frame.metadata = metadata.Finish(num_values);
  if (!values.empty()) frame.metadata.Attach(Buffer::FromString(std::move(values)));
  return message;
}

}  // namespace

std::string EncodeHead(const Frame& frame) {
  std::string head = frame.header;
  for (const Run& run : frame.metadata.runs) {
    for (size_t i = 0; i < run.count; ++i) {
      AppendPrefix(kMetadataTag, run.value_bytes, head);
      head.append(reinterpret_cast<const char*>(run.data) + i * run.value_bytes, run.value_bytes);
    }
  }
  return head;
}

std::deque<Rope> EncodeFrame(const Frame& frame, size_t largest_whole, size_t largest_fragment) {
  std::string head = EncodeHead(frame);
  size_t bytes = head.size();
  for (const Rope& buffer : frame.buffers) bytes += kLongestPrefix + RopeSize(buffer);
  if (bytes > largest_whole)
    return EncodeFragments(std::move(head), frame.buffers, largest_fragment - kLongestPrefix);
  return {EncodeWhole(std::move(head), frame.buffers)};
}

absl::Status FrameDecoder::Add(google::protobuf::io::ZeroCopyInputStream& message, size_t size) {
  CodedInputStream input(&message);
  std::ignore = input.PushLimit(static_cast<int>(size));
  if (!part_sizes_.empty()) return AddFragment(input);
  BW_ASSIGN_OR_RETURN(Envelope decoded, DecodeMessage(input));
  if (decoded.fragments) {
    const Frame& rest = decoded.frame;
    if (!rest.header.empty() || !rest.metadata.runs.empty() || !rest.buffers.empty())
      return BadFragments("a message has both fragments and another field");
    const absl::Span<const uint64_t> sizes = decoded.fragments->sizes();
    return !sizes.empty() && sizes[0] == 0 ? BadSizes() : Announce(sizes);
  }
  finished_ = std::move(decoded.frame);
  next_size_ = size;
  return absl::OkStatus();
}

std::optional<Frame> FrameDecoder::TakeFinished() {
  if (!finished_) return std::nullopt;
  next_size_.reset();
  is_admitted_ = false;
  return std::exchange(finished_, std::nullopt);
}

absl::Status FrameDecoder::Announce(absl::Span<const uint64_t> sizes) {
  if (sizes.empty() || sizes[0] > INT32_MAX || sizes.size() > kMaxBuffers + 1) return BadSizes();
  size_t total = 0;
  for (const uint64_t size : sizes) {
    if (size > kMaxTensorBytes) return BadFragments("a buffer overflows the limit of 64 TiB");
    total += size;
  }
  part_sizes_.assign(sizes.begin(), sizes.end());
  next_size_ = total;
  return FinishIfComplete();
}

absl::StatusOr<bool> FrameDecoder::IsBetweenParts() {
  if (!parts_.empty() && filled_ < parts_.back().size()) return false;
  while (parts_.size() < part_sizes_.size() && part_sizes_[parts_.size()] == 0) {
    BW_ASSIGN_OR_RETURN(parts_.emplace_back(), Buffer::Allocate(0));
  }
  return true;
}

absl::Status FrameDecoder::Fill(size_t size, absl::FunctionRef<bool(std::byte*, size_t)> read) {
  while (size > 0) {
    BW_ASSIGN_OR_RETURN(const bool is_between_parts, IsBetweenParts());
    if (is_between_parts) {
      if (parts_.size() == part_sizes_.size())
        return BadFragments("more bytes came than fragments announced");
      BW_ASSIGN_OR_RETURN(Buffer part, Buffer::Allocate(part_sizes_[parts_.size()]));
      parts_.push_back(std::move(part));
      filled_ = 0;
    }
    const size_t bytes = std::min(size, parts_.back().size() - filled_);
    if (!read(parts_.back().data() + filled_, bytes)) return Malformed();
    filled_ += bytes;
    size -= bytes;
  }
  return absl::OkStatus();
}

absl::Status FrameDecoder::AddFragment(CodedInputStream& input) {
  while (input.BytesUntilLimit() > 0) {
    if (ReadTag(input) != kBuffersTag) {
      return BadFragments("another message came before all the bytes that fragments announced");
    }
    int length = 0;
    if (!ReadLength(input, length)) return Malformed();
    BW_RETURN_IF_ERROR(Fill(length, [&](std::byte* target, size_t size) {
      return input.ReadRaw(target, static_cast<int>(size));
    }));
  }
  return FinishIfComplete();
}

absl::Status FrameDecoder::AddBytes(absl::string_view bytes) {
  BW_RETURN_IF_ERROR(Fill(bytes.size(), [&](std::byte* target, size_t size) {
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(target), size));
    return true;
  }));
  return FinishIfComplete();
}

absl::Status FrameDecoder::AddBuffer(Buffer buffer) {
  BW_ASSIGN_OR_RETURN(const bool is_between_parts, IsBetweenParts());
  if (!is_between_parts || parts_.size() == part_sizes_.size() ||
      buffer.size() != part_sizes_[parts_.size()]) {
    return BadFragments("a buffer is not the one that was announced");
  }
  filled_ = buffer.size();
  parts_.push_back(std::move(buffer));
  return FinishIfComplete();
}

absl::Status FrameDecoder::FinishIfComplete() {
  BW_ASSIGN_OR_RETURN(const bool is_between_parts, IsBetweenParts());
  if (!is_between_parts || parts_.size() < part_sizes_.size()) return absl::OkStatus();

  const auto head_size = static_cast<int>(parts_[0].size());
  CodedInputStream head(reinterpret_cast<const uint8_t*>(parts_[0].data()), head_size);
  std::ignore = head.PushLimit(head_size);
  BW_ASSIGN_OR_RETURN(Envelope decoded, DecodeMessage(head));
  if (decoded.fragments || !decoded.frame.buffers.empty()) {
    return BadFragments("the first part of a large message has fragments or buffers");
  }
  for (size_t i = 1; i < parts_.size(); ++i)
    decoded.frame.buffers.push_back({std::move(parts_[i])});
  finished_ = std::move(decoded.frame);
  part_sizes_.clear();
  parts_.clear();
  return absl::OkStatus();
}

}  // namespace batchwire
