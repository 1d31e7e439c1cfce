#pragma once

#include <initializer_list>
#include <utility>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "core/base/mutex.h"

namespace batchwire {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError, kOff };

// Writes a line of JSON to standard error for each event. Any bytes may be given as a value, and
// stay within it. Thread-safe.
class Log {
 public:
  using Fields = std::initializer_list<std::pair<const char*, absl::string_view>>;

  explicit Log(LogLevel least) : least_(least) {}

  // Fields that are empty are left out. Clients can cause events at will, so past 100 in a second
  // they are only counted, and the next line has the count.
  void Write(LogLevel level, const char* event, Fields fields = {});

 private:
  const LogLevel least_;
  Mutex mutex_;
  absl::Time second_began_ ABSL_GUARDED_BY(mutex_);
  size_t num_this_second_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t num_suppressed_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace batchwire
