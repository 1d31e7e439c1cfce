#include "server/program/session_table.h"

#include <algorithm>
#include <array>
#include <cwchar>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace batchwire {
namespace {

using Status = v1::SessionStatus;

struct Cell {
  std::string text;
  size_t width = 0;  // In columns of the terminal.
};

// These take no room, but reorder the rest of the line.
bool SetsDirection(wchar_t character) {
  return (character >= 0x202A && character <= 0x202E) ||
         (character >= 0x2066 && character <= 0x2069);
}

Cell Escape(absl::string_view text) {
  Cell cell;
  while (!text.empty()) {
    wchar_t character = 0;
    std::mbstate_t state = {};
    // NOLINTNEXTLINE(concurrency-mt-unsafe): it has a state of its own.
    const size_t size = std::mbrtowc(&character, text.data(), text.size(), &state);
    const bool is_valid = size > 0 && size <= text.size();
    const int width = is_valid && !SetsDirection(character) ? wcwidth(character) : -1;
    const std::string bytes(text.substr(0, is_valid ? size : 1));
    const std::string shown = width < 0 ? absl::CHexEscape(bytes) : bytes;
    cell.text += shown;
    cell.width += width < 0 ? shown.size() : width;
    text.remove_prefix(bytes.size());
  }
  return cell;
}

// About three digits, and the largest of `units` that fits. Each is `base` times the one before.
std::string Scaled(double value, double base, const std::array<const char*, 5>& units) {
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= base;
  return absl::StrFormat("%.*f%s", value > 0 && value < 9.95 ? 1 : 0, value, units[unit]);
}

std::string Rate(double per_second) { return Scaled(per_second, 1000, {"", "k", "M", "G", "T"}); }

std::string Size(uint64_t bytes) {
  return Scaled(static_cast<double>(bytes), 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
}

std::string StateName(Status::State state) {
  const std::string name(Status::State_Name(state));
  return absl::AsciiStrToLower(absl::StripPrefix(name, "STATE_"));
}

// The side that the session waited for longer, and for what share of the time.
std::string Bottleneck(const Status& status) {
  if (status.state() == Status::STATE_DRAINING) return "consumers";
  if (status.state() != Status::STATE_RUNNING) return "-";
  return absl::StrFormat("%s %.0f%%", status.starved() >= 0.5 ? "producers" : "consumers",
                         100 * std::max(status.starved(), 1 - status.starved()));
}

constexpr size_t kNumColumns = 12;
using Row = std::array<std::string, kNumColumns>;

Row RowOf(const v1::SessionInfo& session) {
  const v1::Spec& spec = session.spec();
  const Status& status = session.status();
  return {session.id().name(),
          StateName(status.state()),
          absl::StrCat(status.position().epoch()),
          absl::StrCat(status.position().index()),
          absl::StrCat(status.producers(), "/",
                       spec.elastic() ? "any" : absl::StrCat(spec.producers())),
          absl::StrCat(status.consumers(), "/", spec.world_size() * spec.replicas()),
          Rate(status.receive_rate()),
          Rate(status.delivery_rate()),
          absl::StrCat(Size(status.buffered_bytes()), "/", Size(status.max_buffer_bytes())),
          absl::StrFormat("%.1f%%", 100 * status.padding()),
          Bottleneck(status),
          status.waiting_for().empty() ? "-" : status.waiting_for()};
}

std::string Align(const std::vector<Row>& rows) {
  std::array<size_t, kNumColumns> widths = {};
  for (const Row& row : rows) {
    for (size_t i = 0; i < kNumColumns; ++i) widths[i] = std::max(widths[i], Escape(row[i]).width);
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < kNumColumns; ++i) {
      const Cell cell = Escape(row[i]);
      absl::StrAppend(&text, cell.text,
                      i + 1 < kNumColumns ? std::string(widths[i] - cell.width + 2, ' ') : "\n");
    }
  }
  return text;
}

}  // namespace

std::string SessionTable(const v1::ListSessionsResponse& list) {
  std::vector<Row> rows = {{"SESSION", "STATE", "EPOCH", "STEP", "PRODUCERS", "RANKS", "IN/S",
                            "OUT/S", "BUFFER", "PADDING", "BOTTLENECK", "WAITING FOR"}};
  std::string errors;
  for (const v1::SessionInfo& session : list.sessions()) {
    rows.push_back(RowOf(session));
    if (session.status().state() == Status::STATE_FAILED) {
      absl::StrAppend(&errors, Printable(session.id().name()),
                      " failed: ", Printable(session.status().error()), "\n");
    }
  }
  return absl::StrCat(Align(rows), errors.empty() ? "" : "\n", errors);
}

std::string Printable(const std::string& text) { return Escape(text).text; }

}  // namespace batchwire
