#pragma once

#include "absl/time/time.h"
#include "server/session/size_limits.h"

namespace batchwire {

// flags.cc describes each.
struct ServerLimits {
  size_t max_memory_bytes = 4 * kGiB;
  size_t max_message_bytes = 64 * kMiB;
  SizeLimits sizes = {};
  size_t max_name_bytes = 256;
  size_t max_sessions = 4096;
  size_t max_streams = 16384;
  absl::Duration grace = absl::Minutes(5);
  absl::Duration expiry = absl::Hours(1);
  absl::Duration max_idle = absl::Hours(7 * 24);
};

}  // namespace batchwire
