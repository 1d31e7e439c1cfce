#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "client/cpp/dialer.h"
#include "client/cpp/outgoing.h"
#include "client/cpp/skip_log.h"
#include "client/cpp/timeout.h"
#include "core/base/fork.h"
#include "core/base/mutex.h"
#include "core/execute/upload.h"

namespace batchwire {

// The client's side of one producer, consumer or round trip, over any transport. Thread-safe.
//
// A thread of its own does the I/O (link_io.cc). It coalesces samples and acknowledgements that
// come quickly, holding none for over a millisecond, and sends at once what follows a pause or
// completes a batch. When a call is lost it opens another, and goes on where that one stopped.
//
// In a forked child only HasRoom, Await and CheckProcess may be called, and they refuse.
class Link {
 public:
  enum class Event : uint8_t {
    kWelcome,
    kRoom,
    kReceipt,  // For the last marker that asks for one.
    kResult,   // Take has something to return.
    kFinish,   // The session has all of a closed producer's samples.
    kEnd,
  };

  struct Options {
    size_t batch_size = SIZE_MAX;
    size_t chunk_bytes = SIZE_MAX;
    Uploader uploader = Uploader();
  };

  struct Progress {
    // The producer's, or the rank.
    uint32_t index = 0;
    // Of the next sample to send, or the next step to take.
    Position position;
    Summary summary;
    // Take has returned the end of the call.
    bool is_over = false;
  };

  // Cancels the call if it isn't over, but in a forked child does nothing.
  struct Deleter {
    void operator()(Link* link) const;
  };
  using Pointer = std::unique_ptr<Link, Deleter>;

  static absl::StatusOr<Pointer> Start(Dialer dialer, Options options);

  absl::Status CheckProcess() const;
  // Returns why the call has ended, if it ends first. kResult comes with any end.
  absl::Status Await(Event event, const Timeout& timeout) const;
  bool Has(Event event) const;
  // Whether kRoom has come. It costs next to nothing.
  bool HasRoom() const {
    return has_room_.load(std::memory_order_relaxed) && !process_.IsInherited();
  }

  // These take no heed of room. Send copies `count` samples, as ChunkBuilder::Add does.
  void Send(absl::Span<const FieldView> fields, absl::string_view metadata, size_t count = 1);
  void SendInvalid(const Path& path, absl::string_view problem);
  void SendMarker(v1::ProduceRequest::Marker marker);
  size_t SamplesPerChunk(size_t sample_bytes) const;
  // Half-closes after what was sent. A producer first finishes, and a consumer leaves.
  void Close();
  // Ends the call, and drops the batches that weren't taken.
  void Cancel();

  // After kResult: the next batch, or nothing at the end of an epoch or of the call. Batches come
  // before any error.
  absl::StatusOr<std::optional<Batch>> Take();

  Progress progress() const;
  // For a consumer: after all that Take has returned.
  Checkpoint checkpoint() const;
  // The first 1,000 of the skipped samples that the server has reported.
  std::vector<InvalidSample> skipped() const;

 private:
  // When the I/O thread will next look for something to write, unless it is woken.
  enum class Writer : uint8_t {
    kBusy,       // As soon as it can write.
    kLingering,  // Within a millisecond.
    kIdle,       // Never.
  };

  struct Result {
    std::optional<Batch> batch;  // Unset for the end of an epoch.
    size_t bytes = 0;
  };

  Link(Dialer dialer, std::unique_ptr<Stream> stream, const Options& options);

  void Run();
  // Returns how the call ended.
  absl::Status Converse();
  // After a call has ended with `end`: waits until it is time for another, or ends the link and
  // returns false.
  bool AwaitRedial(absl::Status end);
  Frame Opening() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns whether anything happened. `deadline` is set if something is being held back.
  bool WriteOne(Stream& stream, absl::Time& deadline);
  template <typename Response>
  absl::Status Handle(Frame frame);
  absl::Status HandleBatch(const v1::Batch& header, const v1::StepRecord& record, Position retired,
                           Frame frame);
  absl::Status AddResult(Result result, const v1::StepRecord& message, Position retired);
  absl::Status Welcome(const v1::Welcome& welcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddLeave() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(absl::Status status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsOpen() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !end_ && !is_closed_; }
  // Tells the I/O thread of something new to write, as soon as it has to know.
  void NoteOutput(bool is_urgent) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Wake() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool InboxIsFull() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Nothing until the event has come, or never will.
  std::optional<absl::Status> Outcome(Event event) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Only the I/O thread uses these.
  Dialer dialer_;
  absl::Time last_write_ = absl::InfinitePast();
  std::optional<Frame> opening_;
  bool awaits_welcome_ = false;
  bool has_lost_a_call_ = false;

  const Method method_;
  const Uploader uploader_;
  const ProcessMark process_;
  std::atomic<bool> has_room_ = true;

  mutable Mutex mutex_;
  mutable std::condition_variable room_came_;
  mutable std::condition_variable news_came_;
  // Null while there is no call.
  std::unique_ptr<Stream> stream_ ABSL_GUARDED_BY(mutex_);
  // Why the last call ended, until another has been welcomed.
  absl::Status outage_ ABSL_GUARDED_BY(mutex_);
  // What another call is to be told. Set by the first welcome.
  std::optional<Recollection> memory_ ABSL_GUARDED_BY(mutex_);

  Outgoing outgoing_ ABSL_GUARDED_BY(mutex_);
  Writer writer_ ABSL_GUARDED_BY(mutex_) = Writer::kBusy;
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
  Position flushed_ ABSL_GUARDED_BY(mutex_);
  Position received_ ABSL_GUARDED_BY(mutex_);
  bool is_all_received_ ABSL_GUARDED_BY(mutex_) = false;
  Position acknowledged_ ABSL_GUARDED_BY(mutex_);
  bool is_acknowledgement_urgent_ ABSL_GUARDED_BY(mutex_) = false;

  std::deque<Result> inbox_ ABSL_GUARDED_BY(mutex_);
  size_t inbox_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  SkipLog skips_ ABSL_GUARDED_BY(mutex_);
  Progress progress_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);

  std::jthread io_thread_;
};

}  // namespace batchwire
