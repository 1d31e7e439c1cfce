#include "server/server.h"

#include "core/base/status_macros.h"
#include "core/wire/envelope.h"
#include "core/wire/local_socket.h"
#include "server/grpc_server.h"
#include "server/listen.h"
#include "server/local_server.h"
#include "server/metrics_endpoint.h"
#include "server/plugin_loader.h"

namespace batchwire {
namespace {

constexpr size_t kLeastMemory = 8 * kMiB;

absl::Status Validate(const ServerLimits& limits) {
  if (limits.max_memory_bytes < kLeastMemory)
    return absl::InvalidArgumentError("--max-memory must be at least 8MiB");
  if (limits.max_message_bytes < kLargestRequest || limits.max_message_bytes > INT32_MAX)
    return absl::InvalidArgumentError("--max-message must be at least 1MiB, and under 2GiB");
  if (std::min({limits.grace, limits.expiry, limits.max_idle}) <= absl::ZeroDuration())
    return absl::InvalidArgumentError("--grace, --expiry and --max-idle must be positive");
  return absl::OkStatus();
}

absl::Status Validate(const ServerOptions& options) {
  BW_RETURN_IF_ERROR(Validate(options.limits));
  const SecurityOptions& security = options.security;
  if (security.tls_cert.empty() != security.tls_key.empty())
    return absl::InvalidArgumentError("--tls-cert and --tls-key go together; give both");
  if (!security.has_tls() && !security.tls_client_ca.empty())
    return absl::InvalidArgumentError("--tls-client-ca needs TLS; give --tls-cert and --tls-key");
  if (!security.has_tls() && options.health)
    return absl::InvalidArgumentError("--health is for a server with TLS; probe the --listen port");
  if (!options.listen && (security.has_tls() || security.authenticates())) {
    return absl::InvalidArgumentError(
        "TLS and tokens are for gRPC, and a --socket is guarded by its mode; give --listen too");
  }
  if (options.health) BW_RETURN_IF_ERROR(CheckListenAddress(*options.health, true));
  const bool is_protected = security.has_tls() && security.authenticates();
  return options.listen ? CheckListenAddress(*options.listen, is_protected || options.insecure)
                        : absl::OkStatus();
}

// One service behind either transport, or both.
class CombinedServer final : public Server {
 public:
  CombinedServer(const ServerOptions& options, std::unique_ptr<Directory> directory)
      : service_({options.limits, options.strategies, options.log_level}, std::move(directory)) {}

  ~CombinedServer() override {
    const absl::Time deadline = absl::Now() + kShutdownTime;
    service_.Shutdown();
    grpc_.reset();
    if (local_ != nullptr) local_->Drain(deadline);
    if (!address_.empty()) service_.log().Write(LogLevel::kInfo, "stopped");
  }

  const std::string& address() const override { return address_; }
  std::string health_address() const override {
    return grpc_ != nullptr ? grpc_->health_address() : "";
  }

  std::string metrics_address() const override {
    return metrics_ != nullptr ? metrics_->address() : "";
  }

  void Drain() override {
    service_.log().Write(LogLevel::kInfo, "draining");
    service_.Drain();
    if (grpc_ != nullptr) grpc_->Drain();
  }
  bool IsQuiet() override { return service_.IsQuiet(); }

  absl::Status Listen(const ServerOptions& options) {
    if (options.metrics) {
      BW_ASSIGN_OR_RETURN(metrics_, MetricsEndpoint::Start(*options.metrics, service_));
    }
    if (options.listen) {
      BW_ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(options, service_));
    }
    if (options.socket) {
      BW_ASSIGN_OR_RETURN(local_, LocalServer::Start(*options.socket, service_));
    }
    address_ = grpc_ != nullptr ? grpc_->address() : absl::StrCat(kLocalScheme, *options.socket);
    service_.log().Write(LogLevel::kInfo, "listening", {{"address", address_}});
    return absl::OkStatus();
  }

 private:
  Service service_;
  std::unique_ptr<GrpcServer> grpc_;
  std::unique_ptr<LocalServer> local_;
  std::unique_ptr<MetricsEndpoint> metrics_;
  std::string address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      std::unique_ptr<Directory> directory) {
  if (directory == nullptr && !(options.group.name + options.group.advertise).empty())
    return absl::InvalidArgumentError(
        "--group and --advertise go together, and only with `batchwire serve`");
  ServerOptions complete = options;
  if (!options.listen && !options.socket) complete.listen = ServerOptions::kDefaultListen;
  BW_RETURN_IF_ERROR(Validate(complete));
  complete.strategies.merge(RegisteredStrategies());
  for (const std::string& path : options.plugins)
    BW_RETURN_IF_ERROR(LoadPlugin(path, complete.strategies));
  auto server = std::make_unique<CombinedServer>(complete, std::move(directory));
  BW_RETURN_IF_ERROR(server->Listen(complete));
  return server;
}

}  // namespace batchwire
