// Chunks and batches as frames. Encoding shares their buffers, and decoding takes the frame's and
// trusts nothing in it.
#pragma once

#include "absl/status/statusor.h"
#include "batchwire/v1/service.pb.h"
#include "core/tensor/batch.h"
#include "core/tensor/chunk.h"
#include "core/wire/frame.h"

namespace batchwire {

// Every column's values must be in its buffer. The frame is a CollateRequest or a ProduceRequest.
Frame EncodeChunk(Chunk chunk);
// Errors name the sample, counting from `first_sequence`, and the field.
absl::StatusOr<Chunk> DecodeChunk(const v1::Chunk& header, Frame frame, uint64_t first_sequence);
inline size_t NumSamples(const v1::Chunk& header) { return std::max(header.num_samples(), 1U); }

// The frame, a CollateResponse or a ConsumeResponse, has a buffer for each output, in order.
Frame EncodeBatch(Batch batch);
absl::StatusOr<Batch> DecodeBatch(const v1::Batch& header, Frame frame);

using PathProto = google::protobuf::RepeatedPtrField<v1::PathSegment>;
void EncodePath(const Path& path, PathProto& out);
absl::StatusOr<Path> DecodePath(const PathProto& segments);

absl::StatusOr<DType> DecodeDType(int number);

// An empty message, all of whose parts will come from `arena`.
template <typename Message>
Message& NewMessage(google::protobuf::Arena& arena) {
  return *Message::default_instance().New(&arena);
}

}  // namespace batchwire
