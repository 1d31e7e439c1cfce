// The small messages of session.proto.
#pragma once

#include <random>

#include "batchwire/v1/session.pb.h"
#include "core/wire/progress_codec.h"

namespace batchwire {

inline void Encode(const InvalidSample& sample, v1::InvalidSample& out) {
  out.set_sequence(sample.sequence);
  out.set_count(sample.count);
  out.set_reason(sample.reason);
  out.set_epoch(sample.epoch);
}
inline InvalidSample Decode(const v1::InvalidSample& message) {
  return {message.sequence(), message.count(), message.reason(), message.epoch()};
}

// For an instance, a generation or a boot. It is never 0, which means unset.
inline uint64_t RandomId() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(1)(device);
}

}  // namespace batchwire
