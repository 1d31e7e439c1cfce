#pragma once

#include <atomic>

#include "absl/synchronization/notification.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace batchwire {

// The standard health service. gRPC's own comes with threads that poll every socket, and handing
// each read from them to the call's thread slows the server.
class HealthService final : public grpc::health::v1::Health::Service {
 public:
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;

  // Reports NOT_SERVING from now on, and ends every Watch. For one thread.
  void Shutdown() {
    if (!shutdown_.HasBeenNotified()) shutdown_.Notify();
  }

  grpc::Status Check(grpc::ServerContext* context, const Request* request,
                     Response* response) override;
  grpc::Status Watch(grpc::ServerContext* context, const Request* request,
                     grpc::ServerWriter<Response>* writer) override;

 private:
  Response StatusOf(const Request& request) const;

  absl::Notification shutdown_;
  std::atomic<int> num_watches_ = 0;
};

}  // namespace batchwire
