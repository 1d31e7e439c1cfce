#pragma once

#include <optional>

#include "batchwire/v1/session.pb.h"
#include "core/wire/frame.h"
#include "server/metrics.h"
#include "server/shared_session.h"

namespace batchwire {

// Carries one producer's messages into a session, as the session has room for them.
class SampleReceiver {
 public:
  // The producer has joined. It leaves when this is destroyed.
  SampleReceiver(SharedSession& shared, Metrics& metrics, const Session::Place& place)
      : shared_(shared), metrics_(metrics), index_(place.index), next_(place.position) {}
  SampleReceiver(const SampleReceiver&) = delete;
  SampleReceiver& operator=(const SampleReceiver&) = delete;
  ~SampleReceiver();

  uint32_t index() const { return index_; }
  bool is_finished() const { return is_finished_; }
  // Whether it waits for room.
  bool is_blocked() const { return is_blocked_; }
  // Since when a large message has had its room and is still coming, or InfiniteFuture.
  absl::Time receiving_since() const { return receiving_since_; }

  // Errors from these are why the producer can't go on.

  // Whether a message of this size may be read. A small one always may: it could be a marker.
  absl::StatusOr<bool> MayRead(size_t bytes, absl::Time now);
  // Each takes a message. Until Offer has returned true, no other may follow.
  absl::Status TakeChunk(const v1::Chunk& header, Frame frame);
  absl::Status TakeInvalid(const v1::InvalidSample& sample, absl::Time now);
  absl::Status TakeMarker(v1::ProduceRequest::Marker marker, absl::Time now);
  // Finishes with no receipt, and no earlier than `position`.
  absl::Status Finish(Position position, absl::Time now);
  // Says where the next message belongs.
  void MoveTo(Position position) { next_ = position; }
  // Gives the session the chunk in hand, if there is one. Returns whether none is left.
  absl::StatusOr<bool> Offer(absl::Time now);

  // A report of a skipped sample, or else a receipt or a release that is due. All but receipts are
  // CollateResponses too.
  std::optional<Frame> TakeResponse(bool may_release);

 private:
  absl::Status Add(size_t count, absl::StatusOr<Chunk> chunk, Session& session, absl::Time now);

  SharedSession& shared_;
  Metrics& metrics_;
  const uint32_t index_;
  Position next_;
  std::optional<Chunk> in_hand_;
  std::optional<Position> receipt_;
  absl::Time receiving_since_ = absl::InfiniteFuture();
  bool is_blocked_ = false;
  bool is_finished_ = false;
};

}  // namespace batchwire
