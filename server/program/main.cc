// The batchwire program.

#include <malloc.h>

#include <csignal>
#include <iostream>

#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/tensor/buffer.h"
#include "server/flags.h"
#include "server/kubernetes/lease_directory.h"
#include "server/program/bench_command.h"
#include "server/program/client_flags.h"
#include "server/program/sessions_command.h"

namespace batchwire {
namespace {

constexpr absl::string_view kUsage = R"(Usage: batchwire serve [FLAGS]
       batchwire sessions [ADDRESS] [FLAGS]
       batchwire bench [ADDRESS] [FLAGS]
       batchwire --version

serve collates the samples that clients stream to it, until SIGINT or SIGTERM.
Its flags, with their defaults and the variables that also set them:

)";

constexpr absl::string_view kSessionsUsage = R"(
sessions shows your named sessions on a server, and whether producers or consumers hold each up:

  --watch
      Repeats every second, until it is interrupted.
)";

constexpr absl::string_view kBenchUsage = R"(
bench streams samples through a session on a running server, and prints the rate:

)";

// gRPC reads into memory from malloc, which by default returns it to the system at once. Faulting
// the pages in again costs more than the read.
void KeepFreedPages() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread has started.
  mallopt(M_MMAP_THRESHOLD, 8 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 16 * kMiB);
  // NOLINTEND(concurrency-mt-unsafe)
}

absl::Status Serve(absl::Span<char* const> arguments) {
  BW_ASSIGN_OR_RETURN(const ServerOptions options, ParseServeFlags(arguments));
  KeepFreedPages();
  SetBufferPoolCeiling(options.limits.max_memory_bytes);

  // Blocked before any thread starts, so that only sigwait sees them.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGINT);
  sigaddset(&stops, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  std::unique_ptr<Directory> directory;
  if (!options.group.name.empty()) {
    BW_ASSIGN_OR_RETURN(directory, OpenLeaseDirectory(options.group, options.limits.grace));
  }
  BW_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server,
                      Server::Start(options, std::move(directory)));
  std::cout << "listening on " << server->address() << '\n';
  if (options.health) std::cout << "health on " << server->health_address() << '\n';
  if (options.metrics) std::cout << "metrics on " << server->metrics_address() << '\n';
  std::cout << std::flush;
  int received = 0;
  sigwait(&stops, &received);
  if (received != SIGTERM) return absl::OkStatus();

  server->Drain();
  const absl::Time deadline = absl::Now() + options.drain;
  const timespec pause = absl::ToTimespec(absl::Milliseconds(20));
  while (!server->IsQuiet() && absl::Now() < deadline &&
         sigtimedwait(&stops, nullptr, &pause) < 0) {
  }
  return absl::OkStatus();
}

absl::Status RunCommand(absl::Span<char* const> arguments) {
  const auto asks_for_help = [](absl::string_view word) {
    return word == "--help" || word == "-h";
  };
  if (std::ranges::any_of(arguments, asks_for_help)) {
    std::cout << kUsage << DescribeServeFlags() << kSessionsUsage << kBenchUsage
              << DescribeBenchFlags() << "\nBoth of those take:\n\n"
              << DescribeClientFlags();
    return absl::OkStatus();
  }
  const std::string command = arguments.empty() ? "" : arguments.front();
  if (command == "serve") return Serve(arguments);
  if (command == "sessions") return ShowSessions(arguments);
  if (command == "bench") return Bench(arguments);
  if (command == "--version") {
    std::cout << "batchwire " BATCHWIRE_VERSION "\n";
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      (arguments.empty() ? "no command" : "unknown command " + Quoted(command)) +
      "; see batchwire --help");
}

}  // namespace
}  // namespace batchwire

int main(int argc, char** argv) {
  const absl::Status status = batchwire::RunCommand({argv + 1, static_cast<size_t>(argc - 1)});
  if (status.ok()) return 0;
  std::cerr << "batchwire: " << status.message() << '\n';
  return absl::IsInvalidArgument(status) ? 2 : 1;
}
