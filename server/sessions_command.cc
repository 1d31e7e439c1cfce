#include "server/sessions_command.h"

#include <getopt.h>
#include <unistd.h>

#include <array>
#include <clocale>
#include <iostream>

#include "client/cpp/client.h"
#include "client/cpp/json.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "server/session_table.h"

namespace batchwire {
namespace {

constexpr absl::Duration kAnswerTime = absl::Seconds(5);
constexpr absl::Duration kWatchInterval = absl::Seconds(1);
constexpr absl::string_view kClearScreen = "\x1b[H\x1b[J";

struct Options {
  std::string address = "127.0.0.1:50051";
  ClientOptions client;
  bool json = false;
  bool watch = false;
};

absl::Status BadArgument(const std::string& argument, absl::string_view problem) {
  return absl::InvalidArgumentError(
      absl::StrCat(Quoted(argument), " ", problem, "; see batchwire --help"));
}

// NOLINTBEGIN(concurrency-mt-unsafe): flags are read before any thread starts.
absl::StatusOr<Options> ParseFlags(absl::Span<char* const> arguments) {
  // getopt_long gives this code to an argument that is no flag.
  constexpr int kAddress = 1;
  static constexpr std::array<option, 8> kFlags = {{{"address", required_argument, {}, kAddress},
                                                    {"token-file", required_argument, {}, 't'},
                                                    {"tls-ca", required_argument, {}, 'a'},
                                                    {"tls-cert", required_argument, {}, 'c'},
                                                    {"tls-key", required_argument, {}, 'k'},
                                                    {"json", no_argument, {}, 'j'},
                                                    {"watch", no_argument, {}, 'w'}}};
  Options options;
  if (const char* address = std::getenv("BATCHWIRE_ADDRESS"); address != nullptr && *address != 0)
    options.address = address;
  const auto tls = [&] -> ClientOptions::Tls& {
    return options.client.tls ? *options.client.tls : options.client.tls.emplace();
  };
  bool has_address = false;
  const auto count = static_cast<int>(arguments.size());
  for (optind = 1; optind < count;) {
    const char* argument = arguments[optind];
    switch (getopt_long(count, arguments.data(), "-:", kFlags.data(), nullptr)) {
      case kAddress:
        if (std::exchange(has_address, true)) return BadArgument(optarg, "is a second address");
        options.address = optarg;
        break;
      case 't':
        options.client.token_file = optarg;
        break;
      case 'a':
        tls().ca = optarg;
        break;
      case 'c':
        tls().cert = optarg;
        break;
      case 'k':
        tls().key = optarg;
        break;
      case 'j':
        options.json = true;
        break;
      case 'w':
        options.watch = true;
        break;
      case ':':
        return BadArgument(argument, "needs a value");
      default:
        return BadArgument(argument, "is not a flag");
    }
  }
  return options;
}
// NOLINTEND(concurrency-mt-unsafe)

absl::StatusOr<std::string> Report(const Options& options) {
  const auto list = Client(options.address, options.client).Sessions(kAnswerTime);
  if (!list.ok())
    return absl::Status(list.status().code(), Printable(std::string(list.status().message())));
  if (options.json) return ToJson(*list) + "\n";
  if (!list->sessions().empty()) return SessionTable(*list);
  return absl::StrCat("the server at ", Printable(options.address), " has no named sessions\n");
}

}  // namespace

absl::Status ShowSessions(absl::Span<char* const> arguments) {
  BW_ASSIGN_OR_RETURN(const Options options, ParseFlags(arguments));
  std::setlocale(LC_CTYPE, "");  // NOLINT(concurrency-mt-unsafe): no thread has started.
  const bool repeats_table = options.watch && !options.json;
  const bool redraws = repeats_table && isatty(STDOUT_FILENO) != 0;
  while (true) {
    const absl::Time start = absl::Now();
    BW_ASSIGN_OR_RETURN(const std::string report, Report(options));
    std::cout << (redraws ? kClearScreen : "") << report << (repeats_table ? "\n" : "");
    if (!std::cout.flush()) return absl::UnavailableError("cannot write to standard output");
    if (!options.watch) return absl::OkStatus();
    absl::SleepFor(start + kWatchInterval - absl::Now());
  }
}

std::string DescribeSessionsFlags() {
  return R"(  --address 127.0.0.1:50051   BATCHWIRE_ADDRESS
      The server: HOST:PORT or unix:PATH. It may be given without --address.
  --token-file FILE
      The token to show. It sees the sessions of that identity.
  --tls-ca FILE, --tls-cert FILE, --tls-key FILE
      Connects with TLS: the authorities to trust, and a certificate to show with its key.
  --json
      One line of JSON, with each session's whole spec and status.
  --watch
      Repeats every second, until it is interrupted.
)";
}

}  // namespace batchwire
