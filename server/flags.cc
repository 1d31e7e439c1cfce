#include "server/flags.h"

#include <getopt.h>

#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "server/flag_values.h"

namespace batchwire {
namespace {

template <auto section, auto option>
bool ParseText(absl::string_view text, ServerOptions& options) {
  options.*section.*option = std::string(text);
  return !text.empty();
}
template <auto path>
constexpr auto kParsePath = ParseText<&ServerOptions::security, path>;
template <auto option>
constexpr auto kParseGroupOption = ParseText<&ServerOptions::group, option>;

template <auto address>
bool ParseAddress(absl::string_view text, ServerOptions& options) {
  options.*address = std::string(text);
  return true;
}

bool ParseLogLevel(absl::string_view text, ServerOptions& options) {
  static constexpr std::array<absl::string_view, 5> kNames = {"debug", "info", "warning", "error",
                                                              "off"};
  const auto* name = std::ranges::find(kNames, text);
  options.log_level = static_cast<LogLevel>(name - kNames.begin());
  return name != kNames.end();
}

template <size_t SizeLimits::* limit>
bool ParseSizeLimit(absl::string_view text, ServerOptions& options) {
  return ParseSize(text, options.limits.sizes.*limit);
}

template <size_t SizeLimits::* limit>
bool ParseLowered(absl::string_view text, ServerOptions& options) {
  return ParseCount(text, SizeLimits().*limit, options.limits.sizes.*limit);
}

template <size_t ServerLimits::* limit>
bool ParseCountLimit(absl::string_view text, ServerOptions& options) {
  return ParseCount(text, SIZE_MAX, options.limits.*limit);
}

template <absl::Duration ServerLimits::* limit>
bool ParseTimeLimit(absl::string_view text, ServerOptions& options) {
  return ParseDuration(text, options.limits.*limit);
}

struct Flag {
  std::string Variable() const {
    return "BATCHWIRE_" + absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}}));
  }

  const char* name;
  const char* example;  // The default if it has one, or null for a switch.
  const char* help;
  bool (*parse)(absl::string_view, ServerOptions&);
};

constexpr auto kFlags = std::to_array<Flag>({
    {"listen", ServerOptions::kDefaultListen, "HOST:PORT or unix:PATH. Port 0 picks a free one.",
     ParseAddress<&ServerOptions::listen>},
    {"socket", "PATH",
     "Serves local:PATH through shared memory, and then gRPC only if --listen is given.",
     ParseAddress<&ServerOptions::socket>},
    {"tls-cert", "FILE", "The server's certificate chain, in PEM.",
     kParsePath<&SecurityOptions::tls_cert>},
    {"tls-key", "FILE", "Its private key.", kParsePath<&SecurityOptions::tls_key>},
    {"tls-client-ca", "FILE",
     "Requires of each client a certificate from one of these authorities.",
     kParsePath<&SecurityOptions::tls_client_ca>},
    {"token-file", "FILE",
     "Requires of each client one of its tokens. A line is TOKEN, or NAME TOKEN.",
     kParsePath<&SecurityOptions::token_file>},
    {"health", "HOST:PORT", "A port without TLS that answers only health checks.",
     ParseAddress<&ServerOptions::health>},
    {"metrics", "HOST:PORT", "Serves Prometheus' metrics at /metrics, to anybody.",
     ParseAddress<&ServerOptions::metrics>},
    {"log-level", "info", "debug, info, warning, error or off.", ParseLogLevel},
    {"group", "NAME", "Shares named sessions with the Kubernetes pods of this group.",
     kParseGroupOption<&GroupOptions::name>},
    {"advertise", "HOST:PORT", "With --group: the address that reaches this very pod.",
     kParseGroupOption<&GroupOptions::advertise>},
    {"service-account", "DIRECTORY",
     "With --group: the pod's token, if it isn't in the usual place.",
     kParseGroupOption<&GroupOptions::service_account>},
    {"insecure", nullptr,
     "Allows addresses other than loopback without both TLS and authentication.",
     [](absl::string_view text, ServerOptions& options) {
       return absl::SimpleAtob(text, &options.insecure);
     }},
    {"max-memory", "4GiB", "What all sessions together may hold.",
     [](absl::string_view text, ServerOptions& options) {
       return ParseSize(text, options.limits.max_memory_bytes);
     }},
    {"max-message", "64MiB", "The largest gRPC message accepted. Larger samples come in fragments.",
     [](absl::string_view text, ServerOptions& options) {
       return ParseSize(text, options.limits.max_message_bytes);
     }},
    {"max-sample", "16GiB", "The largest sample.", ParseSizeLimit<&SizeLimits::sample_bytes>},
    {"max-batch", "64GiB", "The largest batch, padding included.",
     ParseSizeLimit<&SizeLimits::batch_bytes>},
    {"max-metadata", "1GiB", "The largest metadata of one sample.",
     ParseSizeLimit<&SizeLimits::metadata_bytes>},
    {"max-fields", "65536", "The most fields in a sample. It can only be lowered.",
     ParseLowered<&SizeLimits::fields>},
    {"max-rank", "32", "The most axes of a tensor. It can only be lowered.",
     ParseLowered<&SizeLimits::rank>},
    {"max-nesting", "32", "The most containers around a field. It can only be lowered.",
     ParseLowered<&SizeLimits::nesting>},
    {"max-name", "256", "The most bytes in a session's name.",
     ParseCountLimit<&ServerLimits::max_name_bytes>},
    {"max-sessions", "4096", "The most named sessions.",
     ParseCountLimit<&ServerLimits::max_sessions>},
    {"max-streams", "16384", "The most producers, consumers and round trips together.",
     ParseCountLimit<&ServerLimits::max_streams>},
    {"max-idle", "168h", "How long a session or a round trip may go with no sample in or out.",
     ParseTimeLimit<&ServerLimits::max_idle>},
    {"grace", "5m",
     "How long a session waits for a producer or a rank that is gone, or for memory.",
     ParseTimeLimit<&ServerLimits::grace>},
    {"expiry", "1h", "How long a named session is kept with nobody connected to it.",
     ParseTimeLimit<&ServerLimits::expiry>},
    {"drain", "20s", "How long live sessions may go on after SIGTERM.",
     [](absl::string_view text, ServerOptions& options) {
       return ParseDuration(text, options.drain) && options.drain >= absl::ZeroDuration();
     }},
    {"plugin", "LIB.so",
     "A shared library with a strategy. Repeat it, or separate paths with colons.",
     [](absl::string_view text, ServerOptions& options) {
       for (const absl::string_view path : absl::StrSplit(text, ':', absl::SkipEmpty()))
         options.plugins.emplace_back(path);
       return true;
     }},
});

absl::Status Set(const Flag& flag, const std::string& source, absl::string_view value,
                 ServerOptions& options) {
  if (flag.parse(value, options)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is %s; give a value such as %s", source, Quoted(std::string(value)),
                      flag.example != nullptr ? flag.example : "true"));
}

}  // namespace

absl::Status SetServerOption(absl::string_view flag, absl::string_view value,
                             ServerOptions& options) {
  for (const Flag& known : kFlags) {
    if (flag == known.name) return Set(known, absl::StrCat("--", flag), value, options);
  }
  return absl::InvalidArgumentError("unknown option " + Quoted(std::string(flag)));
}

// NOLINTBEGIN(concurrency-mt-unsafe): flags are read before any thread starts.
absl::StatusOr<ServerOptions> ParseServeFlags(absl::Span<char* const> arguments) {
  ServerOptions options{.log_level = LogLevel::kInfo};
  std::vector<option> table;
  for (const Flag& flag : kFlags) {
    table.push_back({flag.name, flag.example != nullptr ? required_argument : optional_argument});
    const char* value = std::getenv(flag.Variable().c_str());
    if (value != nullptr && *value != '\0')
      BW_RETURN_IF_ERROR(Set(flag, flag.Variable(), value, options));
  }
  table.emplace_back();

  const auto count = static_cast<int>(arguments.size());
  optind = 0;
  for (int index = 0, result = 0;
       (result = getopt_long(count, arguments.data(), "+:", table.data(), &index)) != -1;) {
    if (result != 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          Quoted(std::string(arguments[optind - 1])),
          result == ':' ? " needs a value" : " is not a flag", "; see batchwire --help"));
    }
    BW_RETURN_IF_ERROR(
        SetServerOption(kFlags[index].name, optarg != nullptr ? optarg : "true", options));
  }
  if (optind == count) return options;
  return absl::InvalidArgumentError(Quoted(std::string(arguments[optind])) +
                                    " is not a flag; see batchwire --help");
}
// NOLINTEND(concurrency-mt-unsafe)

std::string DescribeServeFlags() {
  std::string text;
  for (const Flag& flag : kFlags) {
    const std::string usage =
        absl::StrCat("--", flag.name, " ", flag.example != nullptr ? flag.example : "");
    absl::StrAppendFormat(&text, "  %-28s%s\n      %s\n", usage, flag.Variable(), flag.help);
  }
  return text;
}

}  // namespace batchwire
