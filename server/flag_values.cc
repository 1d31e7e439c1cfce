#include "server/flag_values.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace batchwire {

bool ParseSize(absl::string_view text, size_t& bytes) {
  // Kubernetes writes sizes without the B.
  static constexpr std::array<std::pair<const char*, double>, 9> kUnits = {{{"Ki", 0x1p10},
                                                                            {"Mi", 0x1p20},
                                                                            {"Gi", 0x1p30},
                                                                            {"Ti", 0x1p40},
                                                                            {"K", 1e3},
                                                                            {"M", 1e6},
                                                                            {"G", 1e9},
                                                                            {"T", 1e12},
                                                                            {"", 1}}};
  absl::ConsumeSuffix(&text, "B");
  const auto* unit = std::ranges::find_if(
      kUnits, [&](const auto& entry) { return absl::ConsumeSuffix(&text, entry.first); });
  double count = 0;
  if (!absl::SimpleAtod(text, &count) || !(count >= 0 && count * unit->second < 0x1p62))
    return false;
  bytes = static_cast<size_t>(count * unit->second);
  return true;
}

bool ParseDuration(absl::string_view text, absl::Duration& duration) {
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds)) return absl::ParseDuration(text, &duration);
  duration = absl::Seconds(seconds);
  return true;
}

bool ParseCount(absl::string_view text, size_t most, size_t& count) {
  return absl::SimpleAtoi(text, &count) && count >= 1 && count <= most;
}

}  // namespace batchwire
