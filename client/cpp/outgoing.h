#pragma once

#include <deque>

#include "batchwire/v1/session.pb.h"
#include "client/cpp/unreleased.h"

namespace batchwire {

// A call's unsent messages. It gathers small samples into chunks. Not thread-safe.
class Outgoing {
 public:
  // Samples are urgent when they complete a multiple of `batch_size`. If it `keeps_sent`, they stay
  // until they are released.
  Outgoing(size_t batch_size, bool keeps_sent)
      : batch_size_(batch_size),
        keeps_sent_(keeps_sent),
        until_batch_end_(batch_size),
        sends_positions_(keeps_sent) {}

  // Of the next sample.
  Position position() const { return {epoch_, builder_.next_sequence()}; }
  bool has_frame() const { return !unsent_.empty(); }
  bool is_urgent() const { return is_urgent_ || has_frame(); }
  // How many samples of this size go well into one chunk.
  size_t SamplesPerChunk(size_t sample_bytes) const;

  void LimitChunks(size_t bytes);
  // From then on messages say where they belong.
  void MoveTo(Position position);

  // Copies `count` samples whose shapes are valid, as ChunkBuilder::Add does.
  void Add(absl::Span<const FieldView> fields, absl::string_view metadata, size_t count);
  // Stands in for a sample that can't be encoded.
  void AddInvalid(const absl::Status& reason);
  void AddMarker(v1::ProduceRequest::Marker marker);
  void AddFrame(Frame frame) { unsent_.push_back({std::move(frame)}); }

  // Makes a frame of the samples that have gathered, if there are any.
  void Seal();
  Frame Pop();
  void Forget(const Release& release) { sent_.Forget(release); }
  // Prepares for another call, whose session has the samples before `position`.
  void Rewind(Position position);
  void Clear();

 private:
  void Push(Request message);

  const size_t batch_size_;
  const bool keeps_sent_;
  size_t chunk_bytes_ = SIZE_MAX;
  ChunkBuilder builder_;
  std::deque<Request> unsent_;
  Unreleased sent_;
  uint64_t epoch_ = 0;
  size_t until_batch_end_;
  bool is_urgent_ = false;
  bool sends_positions_;
};

}  // namespace batchwire
