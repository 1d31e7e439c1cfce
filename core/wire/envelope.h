// Frames as protobuf messages. Only the top level of a message is coded here, so that payloads are
// never copied when they are sent, and copied once when they are received.
#pragma once

#include <deque>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "core/base/limits.h"
#include "core/wire/frame.h"

namespace google::protobuf::io {
class CodedInputStream;
class ZeroCopyInputStream;
}  // namespace google::protobuf::io

namespace batchwire {

// What gRPC accepts by default, and so the most that a server sends in one message.
inline constexpr size_t kLargestResponse = 4 * kMiB;
// The most that a native client sends in one message, and so the least that a server may accept.
inline constexpr size_t kLargestRequest = kMiB;

// The serialized message without its buffers.
std::string EncodeHead(const Frame& frame);

// The serialized messages that carry `frame`: one, or if that would be larger than `largest_whole`,
// the sequence that service.proto describes under Fragments, each up to `largest_fragment`.
std::deque<Rope> EncodeFrame(const Frame& frame, size_t largest_whole,
                             size_t largest_fragment = kLargestRequest);

// Turns messages back into frames.
class FrameDecoder {
 public:
  // Takes a serialized message of `size` bytes. There must be no finished frame waiting. After an
  // error the decoder is of no more use.
  absl::Status Add(google::protobuf::io::ZeroCopyInputStream& message, size_t size);

  // For a transport that has no messages. It announces the sizes of a frame's parts, which are its
  // head and its buffers, and then adds them in order: as bytes to copy, or a whole buffer to keep.
  absl::Status Announce(absl::Span<const uint64_t> sizes);
  absl::Status AddBytes(absl::string_view bytes);
  absl::Status AddBuffer(Buffer buffer);

  // The size of the frame that is finished or announced. Memory for an announced one is allocated
  // only when the next message is added.
  std::optional<size_t> next_size() const { return next_size_; }
  // Whether reading may go on: that size is unknown, or `admit` has agreed to it, now or before.
  bool IsAdmitted(absl::FunctionRef<bool(size_t)> admit) {
    is_admitted_ = next_size_ && (is_admitted_ || admit(*next_size_));
    return is_admitted_ || !next_size_;
  }
  std::optional<Frame> TakeFinished();

 private:
  absl::Status AddFragment(google::protobuf::io::CodedInputStream& input);
  // Has `read` write the next `size` bytes, a stretch at a time.
  absl::Status Fill(size_t size, absl::FunctionRef<bool(std::byte*, size_t)> read);
  // Whether the next part may begin. Passes over those that are empty.
  absl::StatusOr<bool> IsBetweenParts();
  absl::Status FinishIfComplete();

  std::optional<size_t> next_size_;
  bool is_admitted_ = false;
  std::optional<Frame> finished_;
  // While fragments are due: every part's size, the parts begun, and how full the last one is.
  std::vector<size_t> part_sizes_;
  std::vector<Buffer> parts_;
  size_t filled_ = 0;
};

}  // namespace batchwire
