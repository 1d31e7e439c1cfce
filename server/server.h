#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/collate/custom.h"
#include "server/directory.h"
#include "server/server_limits.h"

namespace batchwire {

// How long a server that stops waits for its calls to take their last messages.
inline constexpr absl::Duration kShutdownTime = absl::Seconds(5);

// Paths of files. flags.cc describes each.
struct SecurityOptions {
  bool has_tls() const { return !tls_cert.empty(); }
  bool authenticates() const { return !tls_client_ca.empty() || !token_file.empty(); }

  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
};

// flags.cc describes each.
struct GroupOptions {
  std::string name;
  std::string advertise;
  std::string service_account = "/var/run/secrets/kubernetes.io/serviceaccount";
};

// flags.cc describes each.
struct ServerOptions {
  static constexpr const char* kDefaultListen = "127.0.0.1:50051";

  // With neither of these, it listens on kDefaultListen.
  std::optional<std::string> listen;
  std::optional<std::string> socket;
  std::optional<std::string> health;
  std::optional<std::string> metrics;
  LogLevel log_level = LogLevel::kError;
  GroupOptions group;
  SecurityOptions security;
  bool insecure = false;
  ServerLimits limits;
  absl::Duration drain = absl::Seconds(20);
  std::vector<std::string> plugins;
  // Offered beside those of `plugins` and of RegisterStrategy.
  CustomStrategies strategies;
};

// Serves BatchService, with a thread for each call: over gRPC beside health and reflection, on a
// local socket, or both. With only a socket it never starts gRPC.
class Server {
 public:
  // Returns once it is listening. A member of a group needs a directory.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const ServerOptions& options, std::unique_ptr<Directory> directory = nullptr);

  // Shuts down. Clients that can connect again are told to. Others get batches of the samples that
  // were accepted, and then Unavailable. Calls that are left after kShutdownTime are cancelled.
  virtual ~Server() = default;

  // What clients connect to, with the port that was chosen if the options said 0. It is
  // local:PATH if there is only a socket.
  virtual const std::string& address() const = 0;
  // The same for `health` and `metrics`, or empty.
  virtual std::string health_address() const = 0;
  virtual std::string metrics_address() const = 0;

  // Reports that it is not serving, and refuses new sessions. Those that it has go on.
  virtual void Drain() = 0;
  // Whether shutting down would interrupt nobody.
  virtual bool IsQuiet() = 0;
};

}  // namespace batchwire
