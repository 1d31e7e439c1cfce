#include "server/log.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace batchwire {
namespace {

constexpr size_t kMostLinesASecond = 100;
constexpr size_t kLongestLogValue = 2 * kKiB;

}  // namespace

void Log::Write(LogLevel level, const char* event, Fields fields) {
  if (level < least_) return;
  static constexpr std::array<const char*, 4> kLevels = {"debug", "info", "warning", "error"};
  const absl::Time now = absl::Now();
  const MutexLock lock(mutex_);
  if (now >= second_began_ + absl::Seconds(1)) {
    second_began_ = now;
    num_this_second_ = 0;
  }
  if (++num_this_second_ > kMostLinesASecond) {
    ++num_suppressed_;
    return;
  }
  nlohmann::ordered_json line = {
      {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", now, absl::UTCTimeZone())},
      {"level", kLevels[std::to_underlying(level)]},
      {"event", event}};
  for (const auto& [key, value] : fields) {
    if (!value.empty()) line[key] = Abridged(value, kLongestLogValue);
  }
  if (num_suppressed_ > 0) line["suppressed"] = std::exchange(num_suppressed_, 0);
  std::cerr << line.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace batchwire
