#pragma once

#include "server/server.h"
#include "server/service.h"

namespace batchwire {

// Serves a service over gRPC, beside health and reflection.
class GrpcServer {
 public:
  // `options` has a `listen`, and `service` must outlive the server.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const ServerOptions& options,
                                                           Service& service);

  // Cancels the calls that haven't ended within kShutdownTime.
  virtual ~GrpcServer() = default;

  virtual const std::string& address() const = 0;
  // Empty if there is no port for health alone.
  virtual const std::string& health_address() const = 0;
  // Has health checks answer NOT_SERVING.
  virtual void Drain() = 0;
};

}  // namespace batchwire
