// What the two ends of a local call have in common.
//
// Heads, sizes and small buffers go on the socket. Larger buffers pass through a ring in shared
// memory, which the reader copies from before anything looks at the bytes. A server may instead
// lend a buffer, which the client then reads in place.
//
// Each end may be a window ahead of what the other has taken. So the socket is always drained, and
// neither a lost peer nor a record that opens the window ever waits behind data.
#pragma once

#include <deque>

#include "core/wire/envelope.h"
#include "core/wire/local_socket.h"
#include "core/wire/stream.h"

namespace batchwire {

class LocalStream : public Stream {
 public:
  static constexpr size_t kRingBytes = kMiB;

  Incoming Read(absl::FunctionRef<bool(size_t)> admit) override;
  void DiscardInput() final;
  bool CanWrite() const final;
  void Write(Frame frame) final;
  void Close(const absl::Status& status) final;
  bool IsOver() const final { return end_has_left_ || is_lost_; }
  bool WasCancelled() const final { return !end_has_left_; }
  void Wait(absl::Time deadline) override;
  void Wake() final { socket_->Wake(); }
  bool SharesMemory() const final { return false; }
  // Two rings and a window.
  size_t OverheadBytes() const final { return 3 * kRingBytes; }

 protected:
  explicit LocalStream(std::unique_ptr<RecordSocket> socket) : socket_(std::move(socket)) {}

  RecordSocket& socket() const { return *socket_; }
  // Each has kRingBytes. Without them, all bytes go on the socket.
  void UseRings(Buffer own, Buffer peers);
  // Adds a record to those that Read works through. `lent` is the buffer of a kLent.
  void Enqueue(RecordSocket::Received received, Buffer lent = {});
  // Disconnects. Read gives what has come, and then `reason`.
  void Lose(const absl::Status& reason);

 private:
  struct Arrival : RecordSocket::Received {
    Buffer lent;
  };

  // Takes a record of a kind that only this end receives. An error ends the connection.
  virtual absl::Status Handle(RecordSocket::Received received) = 0;
  // Copies `buffer` to a segment that the peer has and returns its id, if this end can.
  virtual std::optional<uint32_t> Lend(const Rope& buffer) = 0;

  absl::Status Receive(RecordSocket::Received received);
  absl::Status Take(Arrival arrival);
  // Gives the peer's window back, once that is worth a record.
  void Acknowledge();

  bool HasWindow() const;
  bool HasUnsent() const { return head_.size() > 0 || !pieces_.empty() || !buffers_.empty(); }
  // Sends as much of the frame as the window allows.
  void Pump();
  void BeginBuffer();
  // Each sends the start of `bytes`, and leaves the rest.
  void SendOnSocket(Buffer& bytes);
  void SendThroughRing(Buffer& bytes);
  void Post(const Record& record, absl::string_view body = {});

  const std::unique_ptr<RecordSocket> socket_;
  bool is_lost_ = false;

  std::deque<Arrival> arrivals_;
  size_t arrival_bytes_ = 0;
  Buffer peers_ring_;
  size_t read_at_ = 0;
  size_t unacknowledged_bytes_ = 0;
  FrameDecoder decoder_;
  bool discards_ = false;
  absl::Status loss_;
  std::optional<absl::Status> input_end_;

  // What is left of the frame: its head, the pieces of one buffer, and the buffers after that.
  Buffer head_;
  std::deque<Buffer> pieces_;
  std::deque<Rope> buffers_;
  size_t lent_bytes_ = 0;
  Buffer own_ring_;
  size_t write_at_ = 0;
  size_t bytes_in_flight_ = 0;
  bool is_closed_ = false;
  bool end_has_left_ = false;
};

}  // namespace batchwire
