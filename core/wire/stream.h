#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "core/wire/frame.h"

namespace batchwire {

// One end of a call: frames in both directions, in order, and then the server's status.
//
// One thread owns it, and loops: do whatever can be done, then Wait. Nothing else blocks.
// Destroying a stream that isn't over cancels the call.
class Stream {
 public:
  // At most one is set.
  struct Incoming {
    std::optional<Frame> frame;
    // No more frames will come. A client gets the call's status. A server gets OK after a
    // half-close, or else what was wrong with the client's bytes.
    std::optional<absl::Status> end;
  };

  virtual ~Stream() = default;

  // Works on the next frame. Once its size is known, each call offers that to `admit`, and reading
  // goes no further until it has returned true. A peer that isn't read from is slowed down.
  virtual Incoming Read(absl::FunctionRef<bool(size_t bytes)> admit) = 0;
  // Drops all input from now on, so that a peer that is blocked in a write gets to read.
  virtual void DiscardInput() = 0;

  // Whether the last frame has left. Write and Close need it to be true.
  virtual bool CanWrite() const = 0;
  virtual void Write(Frame frame) = 0;
  // Ends the writes. A client's half-close has no status.
  virtual void Close(const absl::Status& status) = 0;
  // For a server: its status has left, or the client is gone.
  virtual bool IsOver() const = 0;
  // For a server, once it is over: whether the client went without waiting for the status. Only
  // this tells a half-close from a lost connection.
  virtual bool WasCancelled() const = 0;

  // Blocks until an answer above may have changed, Wake is called, or `deadline` passes.
  virtual void Wait(absl::Time deadline) = 0;
  // Ends the current or the next Wait. Any thread may call it.
  virtual void Wake() = 0;

  // Whether the peer receives the very buffers that are written, and not copies. Then each must be
  // one aligned piece, which the writer never uses again.
  virtual bool SharesMemory() const = 0;
  // For a server: the most that the transport holds for this call.
  virtual size_t OverheadBytes() const { return 0; }
};

}  // namespace batchwire
