// The messages of progress.proto. Decoding trusts nothing in them.
#pragma once

#include "absl/status/statusor.h"
#include "batchwire/v1/progress.pb.h"
#include "core/progress/history.h"

namespace batchwire {

inline void Encode(Position position, v1::Position& out) {
  out.set_epoch(position.epoch);
  out.set_index(position.index);
}
inline Position Decode(const v1::Position& message) { return {message.epoch(), message.index()}; }

inline void Encode(const Summary& summary, v1::Summary& out) {
  out.set_delivered(summary.delivered);
  out.set_skipped(summary.skipped);
  out.set_dropped(summary.dropped);
}
inline Summary Decode(const v1::Summary& message) {
  return {message.delivered(), message.skipped(), message.dropped()};
}

// It leaves out `finished`.
void Encode(const Checkpoint& checkpoint, v1::Checkpoint& out);
absl::StatusOr<Checkpoint> Decode(const v1::Checkpoint& message);

// It leaves out the ids, for a record that goes beside its batch.
void Encode(const StepRecord& record, v1::StepRecord& out);
absl::StatusOr<StepRecord> Decode(const v1::StepRecord& message, Position position);

void Encode(const History& history, v1::History& out);
// Its records may have, or leap over, `most_samples`. That bounds the work of applying them.
absl::StatusOr<History> Decode(const v1::History& message, uint64_t most_samples);

void Encode(const Roll& roll, v1::Roll& out);
Roll Decode(const v1::Roll& message);

void Encode(const Recollection& recollection, v1::Recollection& out);
absl::StatusOr<Recollection> Decode(const v1::Recollection& message, uint64_t most_samples);

void Encode(const Release& release, v1::Release& out);
Release Decode(const v1::Release& message);

}  // namespace batchwire
