#include "server/sample_receiver.h"

#include "core/base/status_macros.h"
#include "core/wire/data_codec.h"
#include "core/wire/envelope.h"
#include "core/wire/session_codec.h"

namespace batchwire {

SampleReceiver::~SampleReceiver() {
  shared_.With([&](Session& session) { session.LeaveProducer(index_, absl::Now()); });
}

absl::StatusOr<bool> SampleReceiver::MayRead(size_t bytes, absl::Time now) {
  if (bytes <= kLargestRequest) return true;
  BW_ASSIGN_OR_RETURN(const bool has_room, shared_.With([&](Session& session) {
    return session.Admit(index_, bytes, now);
  }));
  is_blocked_ = !has_room;
  if (has_room) receiving_since_ = now;
  return has_room;
}

absl::Status SampleReceiver::Add(size_t count, absl::StatusOr<Chunk> chunk, Session& session,
                                 absl::Time now) {
  receiving_since_ = absl::InfiniteFuture();
  const Position first = std::exchange(next_, {next_.epoch, next_.index + count});
  return session.Add(index_, first, count, std::move(chunk), now);
}

absl::Status SampleReceiver::TakeChunk(const v1::Chunk& header, Frame frame) {
  receiving_since_ = absl::InfiniteFuture();
  metrics_.NoteReceived(NumSamples(header), frame.size_bytes());
  absl::StatusOr<Chunk> chunk = DecodeChunk(header, std::move(frame), next_.index);
  if (!chunk.ok())
    return shared_.With([&](Session& session) {
      return Add(NumSamples(header), std::move(chunk), session, absl::Now());
    });
  in_hand_ = *std::move(chunk);
  return absl::OkStatus();
}

absl::StatusOr<bool> SampleReceiver::Offer(absl::Time now) {
  if (!in_hand_) return true;
  return shared_.With([&](Session& session) -> absl::StatusOr<bool> {
    BW_ASSIGN_OR_RETURN(const bool has_room, session.Admit(index_, session.CostOf(*in_hand_), now));
    is_blocked_ = !has_room;
    if (!has_room) return false;
    const size_t count = in_hand_->num_samples;
    BW_RETURN_IF_ERROR(Add(count, *std::exchange(in_hand_, std::nullopt), session, now));
    return true;
  });
}

absl::Status SampleReceiver::TakeInvalid(const v1::InvalidSample& sample, absl::Time now) {
  metrics_.NoteReceived(1, 0);
  const absl::Status reason = absl::InvalidArgumentError(Abridged(sample.reason(), 4 * kKiB));
  return shared_.With([&](Session& session) { return Add(1, reason, session, now); });
}

absl::Status SampleReceiver::TakeMarker(v1::ProduceRequest::Marker marker, absl::Time now) {
  receiving_since_ = absl::InfiniteFuture();
  switch (marker) {
    case v1::ProduceRequest::MARKER_END_EPOCH:
      return shared_.With([&](Session& session) {
        return session.EndEpoch(index_, std::exchange(next_, {next_.epoch + 1, 0}), now);
      });
    case v1::ProduceRequest::MARKER_FINISH:
      BW_RETURN_IF_ERROR(Finish(next_, now));
      receipt_ = next_;
      return absl::OkStatus();
    case v1::ProduceRequest::MARKER_FLUSH:
      BW_RETURN_IF_ERROR(
          shared_.With([&](Session& session) { return session.Flush(index_, next_, now); }));
      receipt_ = next_;
      return absl::OkStatus();
    default:
      return absl::UnimplementedError(absl::StrCat("unknown marker ", static_cast<int>(marker),
                                                   "; use one that session.proto lists"));
  }
}

absl::Status SampleReceiver::Finish(Position position, absl::Time now) {
  BW_RETURN_IF_ERROR(shared_.With([&](Session& session) {
    return session.FinishProducer(index_, std::max(next_, position), now);
  }));
  is_finished_ = true;
  return absl::OkStatus();
}

std::optional<Frame> SampleReceiver::TakeResponse(bool may_release) {
  std::optional<InvalidSample> skipped;
  std::optional<Release> release;
  const uint64_t num_skipped = shared_.With([&](Session& session) {
    skipped = session.TakeSkipped(index_);
    if (!skipped && !receipt_ && may_release) release = session.TakeRelease(index_);
    return session.NumSkipped(index_);
  });
  if (!skipped && !receipt_ && !release) return std::nullopt;
  v1::ProduceResponse response;
  if (skipped) {
    Encode(*skipped, *response.mutable_skipped());
  } else if (release) {
    Encode(*release, *response.mutable_released());
  } else {
    v1::Receipt& receipt = *response.mutable_received();
    Encode(*std::exchange(receipt_, std::nullopt), *receipt.mutable_position());
    receipt.set_skipped(num_skipped);
    receipt.set_is_final(is_finished_);
  }
  return Frame{response.SerializeAsString()};
}

}  // namespace batchwire
