#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_interceptor.h>

#include "server/server.h"
#include "server/token_file.h"

namespace batchwire {

// Encrypts a server's connections, and tells who its callers are. Thread-safe.
class GrpcSecurity {
 public:
  // Returns InvalidArgument if a file is unusable now.
  static absl::StatusOr<std::unique_ptr<GrpcSecurity>> Create(const SecurityOptions& options,
                                                              Log& log);

  // Each new connection gets the certificate and the authorities that were in the files a second
  // ago.
  std::shared_ptr<grpc::ServerCredentials> Credentials() const;
  // By its token if the server has tokens, and otherwise by its certificate.
  absl::StatusOr<std::string> Identify(const grpc::ServerContextBase& context) const;
  // Cancels the reflection calls of those that Identify refuses. It must not outlive this.
  std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> ReflectionGuard() const;

 private:
  explicit GrpcSecurity(SecurityOptions options) : options_(std::move(options)) {}

  const SecurityOptions options_;
  std::unique_ptr<TokenFile> tokens_;
};

}  // namespace batchwire
