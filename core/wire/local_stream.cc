#include "core/wire/local_stream.h"

#include <cstring>

#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace batchwire {
namespace {

using Kind = Record::Kind;

// The most bytes in one record, and how many are taken before the peer is told.
constexpr size_t kStepBytes = LocalStream::kRingBytes / 4;
// A record may be sent while less than this is in flight, so a ring is never overrun.
constexpr size_t kWindowBytes = LocalStream::kRingBytes - kStepBytes;
constexpr size_t kSmallestStaged = 4 * kKiB;
// About what a record takes while it waits to be read.
constexpr size_t kRecordOverhead = 128;
// Only a peer that ignores the window has more waiting.
constexpr size_t kMostArrivalBytes = LocalStream::kRingBytes + Record::kLargestBody;
constexpr size_t kLongestStatusMessage = 16 * kKiB;

// How much of the window a record takes. Lent bytes count only after their frame, so that the rest
// of it needn't wait for the reader.
size_t Cost(const Record& record) {
  return kRecordOverhead + (record.kind == Kind::kLent ? 0 : record.size);
}

}  // namespace

void LocalStream::UseRings(Buffer own, Buffer peers) {
  own_ring_ = std::move(own);
  peers_ring_ = std::move(peers);
}

void LocalStream::Wait(absl::Time deadline) {
  if (is_lost_) return socket_->WaitForWake(deadline);
  std::vector<RecordSocket::Received> records;
  absl::Status status = socket_->Wait(deadline, records);
  for (RecordSocket::Received& received : records) {
    if (absl::Status refusal = Receive(std::move(received)); !refusal.ok()) return Lose(refusal);
  }
  if (!status.ok()) return Lose(status);
  if (discards_) DiscardInput();
  Pump();
  Acknowledge();
}

void LocalStream::Lose(const absl::Status& reason) {
  is_lost_ = true;
  loss_ = reason;
  socket_->Disconnect();
}

absl::Status LocalStream::Receive(RecordSocket::Received received) {
  switch (received.record.kind) {
    case Kind::kTaken:
      if (received.record.size > bytes_in_flight_) return NotLocalProtocol();
      bytes_in_flight_ -= received.record.size;
      return absl::OkStatus();
    case Kind::kFrame:
    case Kind::kBytes:
    case Kind::kStaged:
    case Kind::kEnd:
      Enqueue(std::move(received));
      return arrival_bytes_ > kMostArrivalBytes ? NotLocalProtocol() : absl::OkStatus();
    default:
      return Handle(std::move(received));
  }
}

void LocalStream::Enqueue(RecordSocket::Received received, Buffer lent) {
  arrival_bytes_ += kRecordOverhead + received.body.size();
  arrivals_.push_back({std::move(received), std::move(lent)});
}

Stream::Incoming LocalStream::Read(absl::FunctionRef<bool(size_t)> admit) {
  while (!input_end_ && decoder_.IsAdmitted(admit)) {
    if (std::optional<Frame> frame = decoder_.TakeFinished()) return {.frame = std::move(frame)};
    if (arrivals_.empty()) {
      if (is_lost_) input_end_ = loss_;
      break;
    }
    Arrival arrival = std::move(arrivals_.front());
    arrivals_.pop_front();
    arrival_bytes_ -= kRecordOverhead + arrival.body.size();
    unacknowledged_bytes_ += Cost(arrival.record);
    if (absl::Status status = Take(std::move(arrival)); !status.ok())
      input_end_ = std::move(status);
    Acknowledge();
  }
  return {.end = input_end_};
}

absl::Status LocalStream::Take(Arrival arrival) {
  const Record& record = arrival.record;
  if (record.kind == Kind::kEnd && record.id != 0)
    return {static_cast<absl::StatusCode>(record.id), arrival.body};
  const bool is_within_frame =
      record.kind == Kind::kBytes || record.kind == Kind::kStaged || record.kind == Kind::kLent;
  if (is_within_frame != decoder_.next_size().has_value()) return NotLocalProtocol();
  switch (record.kind) {
    case Kind::kFrame: {
      std::vector<uint64_t> sizes(arrival.body.size() / sizeof(uint64_t));
      arrival.body.copy(reinterpret_cast<char*>(sizes.data()), sizes.size() * sizeof(uint64_t));
      return decoder_.Announce(sizes);
    }
    case Kind::kBytes:
      return decoder_.AddBytes(arrival.body);
    case Kind::kStaged: {
      if (record.size > peers_ring_.size() - read_at_) return NotLocalProtocol();
      const size_t at = std::exchange(read_at_, (read_at_ + record.size) % kRingBytes);
      return decoder_.AddBytes(peers_ring_.view().substr(at, record.size));
    }
    case Kind::kLent:
      return decoder_.AddBuffer(std::move(arrival.lent));
    case Kind::kEnd:
      input_end_ = absl::OkStatus();
      [[fallthrough]];
    default:
      return absl::OkStatus();
  }
}

void LocalStream::DiscardInput() {
  discards_ = true;
  decoder_ = {};
  for (const Arrival& arrival : arrivals_) unacknowledged_bytes_ += Cost(arrival.record);
  arrivals_.clear();
  arrival_bytes_ = 0;
  Acknowledge();
}

void LocalStream::Acknowledge() {
  if (unacknowledged_bytes_ < kStepBytes || !socket_->is_clear()) return;
  socket_->Post({.kind = Kind::kTaken, .size = std::exchange(unacknowledged_bytes_, 0)});
  socket_->Flush();
}

bool LocalStream::HasWindow() const { return bytes_in_flight_ < kWindowBytes; }

bool LocalStream::CanWrite() const {
  return !is_closed_ && !is_lost_ && !HasUnsent() && HasWindow() && socket_->is_clear();
}

void LocalStream::Write(Frame frame) {
  head_ = Buffer::FromString(EncodeHead(frame));
  std::vector<uint64_t> sizes = {head_.size()};
  for (Rope& buffer : frame.buffers) {
    sizes.push_back(RopeSize(buffer));
    if (sizes.back() > 0) buffers_.push_back(std::move(buffer));
  }
  const absl::string_view body(reinterpret_cast<const char*>(sizes.data()),
                               sizes.size() * sizeof(uint64_t));
  Post({.kind = Kind::kFrame, .size = body.size()}, body);
  Pump();
}

void LocalStream::Close(const absl::Status& status) {
  is_closed_ = true;
  const std::string message = Abridged(status.message(), kLongestStatusMessage);
  Post({Kind::kEnd, static_cast<uint32_t>(status.code()), message.size()}, message);
  Pump();
}

void LocalStream::Pump() {
  while (HasUnsent() && HasWindow()) {
    if (head_.size() > 0) {
      SendOnSocket(head_);
    } else if (pieces_.empty()) {
      BeginBuffer();
    } else {
      Buffer& piece = pieces_.front();
      if (own_ring_.size() > 0 && piece.size() >= kSmallestStaged) {
        SendThroughRing(piece);
      } else {
        SendOnSocket(piece);
      }
      if (piece.size() == 0) pieces_.pop_front();
    }
  }
  if (!HasUnsent() && lent_bytes_ > 0)
    Post({.kind = Kind::kWeight, .size = std::exchange(lent_bytes_, 0)});
  socket_->Flush();
  end_has_left_ |= is_closed_ && socket_->is_clear();
}

void LocalStream::BeginBuffer() {
  Rope buffer = std::move(buffers_.front());
  buffers_.pop_front();
  if (const std::optional<uint32_t> segment = Lend(buffer)) {
    Post({Kind::kLent, *segment, RopeSize(buffer)});
    lent_bytes_ += RopeSize(buffer);
    return;
  }
  for (Buffer& piece : buffer) {
    if (piece.size() > 0) pieces_.push_back(std::move(piece));
  }
}

void LocalStream::SendOnSocket(Buffer& bytes) {
  const size_t size = std::min(bytes.size(), kStepBytes);
  Post({.kind = Kind::kBytes, .size = size}, bytes.view().substr(0, size));
  bytes = bytes.Slice(size, bytes.size() - size);
}

void LocalStream::SendThroughRing(Buffer& bytes) {
  const size_t size = std::min({bytes.size(), kStepBytes, kRingBytes - write_at_});
  std::memcpy(own_ring_.data() + write_at_, bytes.data(), size);
  write_at_ = (write_at_ + size) % kRingBytes;
  Post({.kind = Kind::kStaged, .size = size});
  bytes = bytes.Slice(size, bytes.size() - size);
  // The reader copies this step out while the next is copied in.
  if (size == kStepBytes) socket_->Flush();
}

void LocalStream::Post(const Record& record, absl::string_view body) {
  bytes_in_flight_ += Cost(record);
  socket_->Post(record, body);
}

}  // namespace batchwire
