#include "server/program/sessions_command.h"

#include <unistd.h>

#include <clocale>
#include <iostream>

#include "client/cpp/client.h"
#include "client/cpp/json.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "server/program/client_flags.h"
#include "server/program/session_table.h"

namespace batchwire {
namespace {

constexpr absl::Duration kAnswerTime = absl::Seconds(5);
constexpr absl::Duration kWatchInterval = absl::Seconds(1);
constexpr absl::string_view kClearScreen = "\x1b[H\x1b[J";

absl::StatusOr<std::string> Report(const ClientFlags& options) {
  const auto list = Client(options.address, options.options).Sessions(kAnswerTime);
  if (!list.ok())
    return absl::Status(list.status().code(), Printable(std::string(list.status().message())));
  if (options.json) return ToJson(*list) + "\n";
  if (!list->sessions().empty()) return SessionTable(*list);
  return absl::StrCat("the server at ", Printable(options.address), " has no named sessions\n");
}

}  // namespace

absl::Status ShowSessions(absl::Span<char* const> arguments) {
  bool watches = false;
  BW_ASSIGN_OR_RETURN(const ClientFlags options,
                      ParseClientFlags(arguments, {{"watch", nullptr,
                                                    [&](const char*) { return watches = true; }}}));
  std::setlocale(LC_CTYPE, "");  // NOLINT(concurrency-mt-unsafe): no thread has started.
  const bool repeats_table = watches && !options.json;
  const bool redraws = repeats_table && isatty(STDOUT_FILENO) != 0;
  while (true) {
    const absl::Time start = absl::Now();
    BW_ASSIGN_OR_RETURN(const std::string report, Report(options));
    std::cout << (redraws ? kClearScreen : "") << report << (repeats_table ? "\n" : "");
    if (!std::cout.flush()) return absl::UnavailableError("cannot write to standard output");
    if (!watches) return absl::OkStatus();
    absl::SleepFor(start + kWatchInterval - absl::Now());
  }
}

}  // namespace batchwire
