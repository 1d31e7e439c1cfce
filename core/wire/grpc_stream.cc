#include "core/wire/grpc_stream.h"

#include <grpc/grpc.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "batchwire/v1/session.pb.h"
#include "core/base/fork.h"

namespace batchwire {
namespace {

grpc::ByteBuffer ToByteBuffer(Rope message) {
  std::vector<grpc::Slice> slices;
  slices.reserve(message.size());
  for (Buffer& piece : message) {
    // A write completes before its bytes are sent, so only the slice knows when they are free.
    auto* owner = new Buffer(std::move(piece));
    slices.emplace_back(
        owner->data(), owner->size(), [](void* buffer) { delete static_cast<Buffer*>(buffer); },
        owner);
  }
  return {slices.data(), slices.size()};
}

std::optional<v1::Credit> CreditIn(grpc::ByteBuffer& message) {
  constexpr size_t kLongestCredit = 17;
  if (message.Length() > kLongestCredit) return std::nullopt;
  grpc::ProtoBufferReader reader(&message);
  v1::Credit credit;
  if (!credit.ParseFromZeroCopyStream(&reader) || !credit.has_total_bytes()) return std::nullopt;
  return credit;
}

gpr_timespec ToDeadline(absl::Time deadline) {
  if (deadline == absl::InfiniteFuture()) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  return gpr_time_from_micros(absl::ToInt64Microseconds(deadline - absl::Now()), GPR_TIMESPAN);
}

}  // namespace

absl::Status StartGrpc() {
  static const ProcessMark starter = [] {
#ifdef NDEBUG
    // Debian builds Abseil with this debugging aid on, and each of gRPC's locks then takes a global
    // one.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
#endif
    grpc_init();
    return ProcessMark();
  }();
  if (!starter.IsInherited()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "gRPC cannot be used in a process that was forked after its parent used it; fork before the "
      "first connection, or start processes with \"spawn\" or \"forkserver\"");
}

std::map<std::string, int> TransportArguments(size_t window_bytes) {
  return {
      {GRPC_ARG_HTTP2_BDP_PROBE, BATCHWIRE_OLD_GRPC && window_bytes > kLargestRequest},
      {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, static_cast<int>(window_bytes)},
      {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, static_cast<int>(kLargestResponse)},
      // A message is decompressed before its size is checked.
      {GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE},
      // A peer that vanishes is noticed, however long the stream has been idle.
      {GRPC_ARG_KEEPALIVE_TIME_MS, 60'000},
      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 240'000},
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
      {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1'000},
  };
}

Stream::Incoming GrpcStream::Read(absl::FunctionRef<bool(size_t)> admit) {
  while (!input_end_) {
    if (!decoder_.IsAdmitted(admit)) return {};
    if (std::optional<Frame> frame = decoder_.TakeFinished()) return {.frame = std::move(frame)};
    if (!arrived_.empty()) {
      if (absl::Status status = DecodeMessage(); !status.ok()) EndInput(std::move(status));
    } else if (reading_ == Reading::kExhausted) {
      reading_ = Reading::kEnded;
      OnLastMessage(decoder_.next_size().has_value());
    } else {
      ReadMessage();
      Pump();
      return {};
    }
  }
  return {.end = input_end_};
}

void GrpcStream::DiscardInput() {
  discards_ = true;
  decoder_ = {};
  arrived_.clear();
  pacer_.NoteTaken(std::exchange(arrived_cost_, 0));
  ReadMessage();
  Pump();
}

void GrpcStream::Write(Frame frame) {
  // A native peer copies each fragment while it is in the CPU's caches. Stubs pay by the message.
  unsent_ = EncodeFrame(frame, limits_.largest_sent,
                        granted_window_ > 0 ? kLargestRequest : limits_.largest_sent);
  Pump();
}

void GrpcStream::Close(const absl::Status& status) {
  writes_ended_ = true;
  StartClose(status, Expect(Event::kWrite));
}

void GrpcStream::Wait(absl::Time deadline) {
  void* tag = nullptr;
  bool ok = false;
  if (queue_.AsyncNext(&tag, &ok, ToDeadline(deadline)) == grpc::CompletionQueue::GOT_EVENT) {
    Handle(*static_cast<Event*>(tag), ok);
  }
}

void GrpcStream::Wake() {
  const MutexLock lock(wake_mutex_);
  if (std::exchange(alarm_set_, true)) return;
  alarm_.Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), &tags_[static_cast<size_t>(Event::kWake)]);
}

void* GrpcStream::Expect(Event event) {
  writing_ |= event == Event::kWrite;
  return &tags_[static_cast<size_t>(event)];
}

void GrpcStream::EndInput(absl::Status status) {
  if (!input_end_) input_end_ = std::move(status);
}

void GrpcStream::Drain() {
  queue_.Shutdown();
  void* tag = nullptr;
  bool ok = false;
  while (queue_.Next(&tag, &ok)) {
  }
}

void GrpcStream::Handle(Event event, bool ok) {
  switch (event) {
    case Event::kRead:
      reading_ = ok ? Reading::kIdle : Reading::kExhausted;
      if (ok) HandleMessage();
      return Pump();
    case Event::kWrite:
      writing_ = false;
      writes_ended_ |= !ok;
      if (!ok) unsent_.clear();
      return Pump();
    case Event::kCallEnd:
      over_ = true;
      return OnCallEnd();
    case Event::kWake:
      const MutexLock lock(wake_mutex_);
      alarm_set_ = false;
  }
}

void GrpcStream::ReadMessage() {
  if (reading_ != Reading::kIdle) return;
  reading_ = Reading::kPending;
  received_.Clear();
  StartRead(received_, Expect(Event::kRead));
}

void GrpcStream::HandleMessage() {
  if (const auto credit = granted_window_ > 0 ? CreditIn(received_) : std::nullopt) {
    pacer_.NoteCredit(credit->total_bytes(), credit->window_bytes(), absl::Now());
  } else if (discards_) {
    pacer_.NoteTaken(Pacer::Cost(received_.Length()));
  } else {
    arrived_cost_ += Pacer::Cost(received_.Length());
    arrived_.emplace_back().Swap(&received_);
  }
  if (arrived_.empty()) ReadMessage();
}

absl::Status GrpcStream::DecodeMessage() {
  grpc::ByteBuffer message;
  message.Swap(&arrived_.front());
  arrived_.pop_front();
  const size_t size = message.Length();
  arrived_cost_ -= Pacer::Cost(size);
  pacer_.NoteTaken(Pacer::Cost(size));
  // The peer may send the next message only once it is asked for. Let it, while this one is copied.
  if (arrived_.empty()) ReadMessage();
  Pump();
  if (size > limits_.largest_received) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a message of ", size, " bytes is over the limit of ", limits_.largest_received,
        "; send it in fragments, or raise the server's --max-message"));
  }
  OnMessage(message);
  grpc::ProtoBufferReader reader(&message);
  return decoder_.Add(reader, size);
}

void GrpcStream::Pump() {
  if (writing_ || writes_ended_ || over_) return;
  if (const std::optional<uint64_t> total = pacer_.TakeCredit()) {
    v1::Credit credit;
    credit.set_total_bytes(*total);
    credit.set_window_bytes(granted_window_);
    return StartWrite(ToByteBuffer({Buffer::FromString(credit.SerializeAsString())}),
                      Expect(Event::kWrite));
  }
  if (unsent_.empty()) return;
  // A credit may be behind other messages, but only so many, unless the peer ignores its window.
  const bool may_get_credit = reading_ < Reading::kExhausted &&
                              arrived_cost_ <= granted_window_ + Pacer::Cost(kLargestResponse);
  if (may_get_credit && !pacer_.MaySend()) return ReadMessage();
  pacer_.NoteSent(Pacer::Cost(RopeSize(unsent_.front())), absl::Now());
  StartWrite(ToByteBuffer(std::move(unsent_.front())), Expect(Event::kWrite));
  unsent_.pop_front();
}

}  // namespace batchwire
