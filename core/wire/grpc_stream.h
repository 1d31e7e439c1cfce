// What the two ends of a gRPC call have in common.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/support/byte_buffer.h>

#include <deque>
#include <map>
#include <string>

#include "core/base/mutex.h"
#include "core/wire/envelope.h"
#include "core/wire/pacer.h"
#include "core/wire/stream.h"

namespace batchwire {

// Starts gRPC for good. Returns FailedPrecondition in a child that was forked after that.
absl::Status StartGrpc();

// Tells a status that the server's own code gave from one that stands for a broken connection.
inline constexpr const char* kOwnStatusTrailer = "batchwire-status";

// From a client that follows what session.proto says of a Credit.
inline constexpr const char* kCreditsHeader = "batchwire-credits";

// What a probing gRPC lets a peer send ahead at first.
inline constexpr size_t kFirstProbedWindow = 4 * kMiB;

// Channel arguments for both ends, which let the peer send `window_bytes` ahead of the reads.
//
// Debian's gRPC 1.51 applies that to a stream but not to its connection, which then carries one
// message for each round trip. Only probing widens it. So with that version, a window of more than
// one message turns on GRPC_ARG_HTTP2_BDP_PROBE, and with each ping may grow, up to 32 MiB.
std::map<std::string, int> TransportArguments(size_t window_bytes);

// A call with a completion queue of its own, which its owner drives through Wait.
class GrpcStream : public Stream {
 public:
  Incoming Read(absl::FunctionRef<bool(size_t)> admit) final;
  void DiscardInput() final;
  bool CanWrite() const final { return !writing_ && unsent_.empty() && !writes_ended_; }
  void Write(Frame frame) final;
  void Close(const absl::Status& status) final;
  bool IsOver() const final { return over_; }
  void Wait(absl::Time deadline) final;
  void Wake() final;
  bool SharesMemory() const final { return false; }

 protected:
  enum class Event : uint8_t { kRead, kWrite, kWake, kCallEnd };

  struct Limits {
    size_t largest_sent;
    size_t largest_received;
  };

  explicit GrpcStream(Limits limits) : limits_(limits) {}

  // A client calls the first before its call begins, and a server the second once it has been
  // offered credits. The peer may then be `window_bytes` ahead.
  void ExpectCredits(size_t window_bytes) { granted_window_ = window_bytes; }
  void StartCredits(size_t window_bytes) {
    ExpectCredits(window_bytes);
    pacer_.Start();
  }

  grpc::CompletionQueue& queue() { return queue_; }
  // The tag for an operation that is about to start. Until one for kWrite completes, none follows.
  void* Expect(Event event);
  void EndInput(absl::Status status);
  // Waits for every operation. The destructor of the class that owns the call must cancel it, and
  // then call this.
  void Drain();

 private:
  enum class Reading : uint8_t { kIdle, kPending, kExhausted, kEnded };

  virtual void StartRead(grpc::ByteBuffer& message, void* tag) = 0;
  virtual void StartWrite(const grpc::ByteBuffer& message, void* tag) = 0;
  virtual void StartClose(const absl::Status& status, void* tag) = 0;
  virtual void OnMessage(const grpc::ByteBuffer&) {}
  // The peer will send no more. `mid_frame` says that it stopped among fragments.
  virtual void OnLastMessage(bool mid_frame) = 0;
  virtual void OnCallEnd() = 0;

  void Handle(Event event, bool ok);
  // Unless a read is under way, or there are no more.
  void ReadMessage();
  void HandleMessage();
  absl::Status DecodeMessage();
  // Starts the next write, if it is time for one.
  void Pump();

  const Limits limits_;
  grpc::CompletionQueue queue_;
  std::array<Event, 4> tags_ = {Event::kRead, Event::kWrite, Event::kWake, Event::kCallEnd};
  bool over_ = false;

  grpc::ByteBuffer received_;
  std::deque<grpc::ByteBuffer> arrived_;
  size_t arrived_cost_ = 0;
  FrameDecoder decoder_;
  Reading reading_ = Reading::kIdle;
  bool discards_ = false;
  std::optional<absl::Status> input_end_;

  Pacer pacer_;
  // Zero without credits.
  size_t granted_window_ = 0;

  std::deque<Rope> unsent_;
  bool writing_ = false;
  bool writes_ended_ = false;

  Mutex wake_mutex_;
  grpc::Alarm alarm_ ABSL_GUARDED_BY(wake_mutex_);
  bool alarm_set_ ABSL_GUARDED_BY(wake_mutex_) = false;
};

}  // namespace batchwire
