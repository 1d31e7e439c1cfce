#include "server/health.h"

#include "absl/cleanup/cleanup.h"
#include "batchwire/v1/service.grpc.pb.h"

namespace batchwire {

namespace {

// Anybody may watch, and each takes one of the threads that also answer unary calls.
constexpr int kMostWatches = 128;

}  // namespace

HealthService::Response HealthService::StatusOf(const Request& request) const {
  const bool is_known =
      request.service().empty() || request.service() == v1::BatchService::service_full_name();
  Response response;
  response.set_status(!is_known                     ? Response::SERVICE_UNKNOWN
                      : shutdown_.HasBeenNotified() ? Response::NOT_SERVING
                                                    : Response::SERVING);
  return response;
}

grpc::Status HealthService::Check(grpc::ServerContext* /*context*/, const Request* request,
                                  Response* response) {
  *response = StatusOf(*request);
  if (response->status() != Response::SERVICE_UNKNOWN) return grpc::Status::OK;
  return {grpc::StatusCode::NOT_FOUND,
          "unknown service; leave the name empty to ask about the server"};
}

grpc::Status HealthService::Watch(grpc::ServerContext* context, const Request* request,
                                  grpc::ServerWriter<Response>* writer) {
  const absl::Cleanup leave = [this] { --num_watches_; };
  if (++num_watches_ > kMostWatches)
    return {grpc::StatusCode::RESOURCE_EXHAUSTED, "too many are watching; call Check instead"};
  writer->Write(StatusOf(*request));
  while (!shutdown_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
    if (context->IsCancelled()) return grpc::Status::CANCELLED;
  }
  writer->Write(StatusOf(*request));
  return {grpc::StatusCode::UNAVAILABLE, "the server is shutting down"};
}

}  // namespace batchwire
