#include "client/cpp/outgoing.h"

#include "core/wire/data_codec.h"
#include "core/wire/envelope.h"
#include "core/wire/session_codec.h"

namespace batchwire {
namespace {

// Leaves room for the header, so that a chunk of small samples needs no fragments.
constexpr size_t kChunkBytes = kLargestRequest - 32 * kKiB;
// Roughly what the server spends on keeping track of a sample.
constexpr size_t kSampleOverhead = 48;

}  // namespace

size_t Outgoing::SamplesPerChunk(size_t sample_bytes) const {
  return std::max<size_t>(std::min(chunk_bytes_, kChunkBytes) / (sample_bytes + kSampleOverhead),
                          1);
}

void Outgoing::LimitChunks(size_t bytes) { chunk_bytes_ = bytes; }

void Outgoing::MoveTo(Position position) {
  epoch_ = position.epoch;
  builder_.MoveTo(position.index);
  sends_positions_ = true;
}

void Outgoing::Add(absl::Span<const FieldView> fields, absl::string_view metadata, size_t count) {
  const auto size = [this] {
    return builder_.footprint() + builder_.num_samples() * kSampleOverhead;
  };
  const size_t limit = std::min(chunk_bytes_, kChunkBytes);
  if (count > 1 && size() + count * (kSampleOverhead + SizeOf(fields)) > limit) Seal();
  const size_t before = size();
  if (const absl::Status status = builder_.Add(fields, metadata, count); !status.ok()) {
    for (size_t i = 0; i < count; ++i) AddInvalid(status);
    return;
  }
  is_urgent_ |= count >= until_batch_end_;
  until_batch_end_ = count < until_batch_end_
                         ? until_batch_end_ - count
                         : batch_size_ - (count - until_batch_end_) % batch_size_;
  if (2 * size() - before > limit) Seal();
}

void Outgoing::AddInvalid(const absl::Status& reason) {
  Seal();
  v1::ProduceRequest request;
  request.mutable_invalid()->set_reason(std::string(reason.message()));
  Push({{request.SerializeAsString()}, Request::Kind::kSamples, position(), 1});
  builder_.MoveTo(builder_.next_sequence() + 1);
}

void Outgoing::AddMarker(v1::ProduceRequest::Marker marker) {
  Seal();
  v1::ProduceRequest request;
  request.set_marker(marker);
  const Request::Kind kind =
      marker == v1::ProduceRequest::MARKER_END_EPOCH ? Request::Kind::kEpochEnd
      : marker == v1::ProduceRequest::MARKER_FINISH  ? Request::Kind::kFinish
                                                     : Request::Kind::kPassing;
  Push({{request.SerializeAsString()}, kind, position()});
  if (marker != v1::ProduceRequest::MARKER_END_EPOCH) return;
  MoveTo({epoch_ + 1, 0});
  until_batch_end_ = batch_size_;
}

void Outgoing::Seal() {
  is_urgent_ = false;
  if (builder_.num_samples() == 0) return;
  const size_t count = builder_.num_samples();
  const Position first{epoch_, builder_.next_sequence() - count};
  Push({EncodeChunk(builder_.Finish()), Request::Kind::kSamples, first, count});
}

void Outgoing::Push(Request message) {
  if (sends_positions_) {
    v1::ProduceRequest request;
    Encode(message.first, *request.mutable_position());
    message.frame.header += request.SerializeAsString();
  }
  unsent_.push_back(std::move(message));
}

Frame Outgoing::Pop() {
  Request message = std::move(unsent_.front());
  unsent_.pop_front();
  if (keeps_sent_) sent_.Keep(message);
  return std::move(message.frame);
}

void Outgoing::Rewind(Position position) {
  std::deque<Request> messages = sent_.TakeFrom(position);
  for (Request& message : unsent_) {
    if (message.kind != Request::Kind::kPassing) messages.push_back(std::move(message));
  }
  unsent_ = std::move(messages);
}

void Outgoing::Clear() {
  const uint64_t sequence = builder_.next_sequence();
  builder_ = {};
  builder_.MoveTo(sequence);
  unsent_.clear();
  sent_ = {};
}

}  // namespace batchwire
