// Each of these returns whether the text is good.
#pragma once

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace batchwire {

// "4GiB", "500M" or "1024".
bool ParseSize(absl::string_view text, size_t& bytes);
// "1h30m", or seconds.
bool ParseDuration(absl::string_view text, absl::Duration& duration);
// From 1 to `most`.
bool ParseCount(absl::string_view text, size_t most, size_t& count);

}  // namespace batchwire
