#include "server/program/client_flags.h"

#include <getopt.h>

#include "core/base/text.h"

namespace batchwire {
namespace {

absl::Status BadArgument(const std::string& argument, absl::string_view problem) {
  return absl::InvalidArgumentError(
      absl::StrCat(Quoted(argument), " ", problem, "; see batchwire --help"));
}

std::vector<CommandFlag> CommonFlags(ClientFlags& parsed) {
  const auto tls = [&parsed](std::string ClientOptions::Tls::* file) {
    return [&options = parsed.options, file](const char* path) {
      return !((options.tls ? *options.tls : options.tls.emplace()).*file = path).empty();
    };
  };
  return {{"token-file", "FILE",
           [&parsed](const char* path) { return !(parsed.options.token_file = path).empty(); }},
          {"tls-ca", "FILE", tls(&ClientOptions::Tls::ca)},
          {"tls-cert", "FILE", tls(&ClientOptions::Tls::cert)},
          {"tls-key", "FILE", tls(&ClientOptions::Tls::key)},
          {"json", nullptr, [&parsed](const char*) { return parsed.json = true; }}};
}

}  // namespace

// NOLINTBEGIN(concurrency-mt-unsafe): flags are read before any thread starts.
absl::StatusOr<ClientFlags> ParseClientFlags(absl::Span<char* const> arguments,
                                             std::vector<CommandFlag> flags) {
  // getopt_long gives this code to an argument that is no flag.
  constexpr int kAddress = 1;
  ClientFlags parsed;
  if (const char* address = std::getenv("BATCHWIRE_ADDRESS"); address != nullptr && *address != 0)
    parsed.address = address;
  flags.append_range(CommonFlags(parsed));
  std::vector<option> table;
  table.reserve(flags.size() + 2);
  for (const CommandFlag& flag : flags)
    table.push_back({flag.name, flag.example != nullptr ? required_argument : no_argument});
  table.push_back({"address", required_argument, nullptr, kAddress});
  table.emplace_back();

  bool has_address = false;
  const auto count = static_cast<int>(arguments.size());
  for (optind = 1; optind < count;) {
    const char* argument = arguments[optind];
    int index = 0;
    const int code = getopt_long(count, arguments.data(), "-:", table.data(), &index);
    if (code == kAddress) {
      if (std::exchange(has_address, true)) return BadArgument(optarg, "is a second address");
      parsed.address = optarg;
    } else if (code != 0) {
      return BadArgument(argument, code == ':' ? "needs a value" : "is not a flag");
    } else if (const CommandFlag& flag = flags[index]; !flag.parse(optarg)) {
      return BadArgument(optarg, absl::StrCat("does not suit --", flag.name,
                                              ", which takes such as ", flag.example));
    }
  }
  return parsed;
}
// NOLINTEND(concurrency-mt-unsafe)

std::string DescribeClientFlags() {
  return R"(  --address 127.0.0.1:50051   BATCHWIRE_ADDRESS
      The server: HOST:PORT, unix:PATH or local:PATH. It may be given without --address.
  --token-file FILE
      The token to show.
  --tls-ca FILE, --tls-cert FILE, --tls-key FILE
      Connects with TLS: the authorities to trust, and a certificate to show with its key.
  --json
      Prints one line of JSON.
)";
}

}  // namespace batchwire
