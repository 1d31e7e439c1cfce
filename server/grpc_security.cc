#include "server/grpc_security.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>

#include "absl/strings/match.h"
#include "core/base/status_macros.h"
#include "core/wire/security.h"
#include "server/identity.h"

namespace batchwire {
namespace {

namespace experimental = grpc::experimental;

constexpr unsigned kReloadSeconds = 1;
constexpr absl::string_view kBearer = "Bearer ";

class Guard final : public experimental::Interceptor {
 public:
  Guard(const GrpcSecurity& security, grpc::ServerContextBase& context)
      : security_(security), context_(context) {}

  void Intercept(experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            experimental::InterceptionHookPoints::POST_RECV_INITIAL_METADATA) &&
        !security_.Identify(context_).ok())
      context_.TryCancel();
    batch->Proceed();
  }

 private:
  const GrpcSecurity& security_;
  grpc::ServerContextBase& context_;
};

class GuardFactory final : public experimental::ServerInterceptorFactoryInterface {
 public:
  explicit GuardFactory(const GrpcSecurity& security) : security_(security) {}

  experimental::Interceptor* CreateServerInterceptor(experimental::ServerRpcInfo* call) override {
    if (call->method() == nullptr || !absl::StartsWith(call->method(), "/grpc.reflection."))
      return nullptr;
    return new Guard(security_, *call->server_context());
  }

 private:
  const GrpcSecurity& security_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcSecurity>> GrpcSecurity::Create(const SecurityOptions& options,
                                                                   Log& log) {
  BW_RETURN_IF_ERROR(CheckTlsFiles(options.tls_cert, options.tls_key, options.tls_client_ca));
  std::unique_ptr<GrpcSecurity> security(new GrpcSecurity(options));
  if (!options.token_file.empty()) {
    BW_ASSIGN_OR_RETURN(security->tokens_, TokenFile::Open(options.token_file, log));
  }
  return security;
}

std::shared_ptr<grpc::ServerCredentials> GrpcSecurity::Credentials() const {
  if (!options_.has_tls()) return grpc::InsecureServerCredentials();
  experimental::TlsServerCredentialsOptions tls(
      std::make_shared<experimental::FileWatcherCertificateProvider>(
          options_.tls_key, options_.tls_cert, options_.tls_client_ca, kReloadSeconds));
  tls.watch_identity_key_cert_pairs();
  if (!options_.tls_client_ca.empty()) {
    tls.watch_root_certs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return experimental::TlsServerCredentials(tls);
}

absl::StatusOr<std::string> GrpcSecurity::Identify(const grpc::ServerContextBase& context) const {
  std::vector<grpc::string_ref> names;
  if (options_.has_tls()) {
    const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
    const auto kinds = peer->FindPropertyValues(GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME);
    if (kinds.empty() || (kinds.front() != "tls" && kinds.front() != "ssl"))
      return absl::UnauthenticatedError(
          "this port is only for health checks; connect with TLS to the server's --listen");
    names = peer->GetPeerIdentity();
  }
  if (tokens_ != nullptr) {
    const auto header = context.client_metadata().find("authorization");
    if (header == context.client_metadata().end())
      return absl::UnauthenticatedError("the server needs a token; give the client one");
    const absl::string_view value(header->second.data(), header->second.size());
    if (!absl::StartsWithIgnoreCase(value, kBearer))
      return absl::UnauthenticatedError("the authorization header must be \"Bearer TOKEN\"");
    return tokens_->Identify(value.substr(kBearer.size()));
  }
  if (options_.tls_client_ca.empty()) return kDefaultIdentity;
  if (!names.empty() && !names.front().empty())
    return std::string(names.front().data(), names.front().size());
  return absl::UnauthenticatedError(
      "the client's certificate names nobody; give it a subject alternative name or a common name");
}

std::unique_ptr<experimental::ServerInterceptorFactoryInterface> GrpcSecurity::ReflectionGuard()
    const {
  return std::make_unique<GuardFactory>(*this);
}

}  // namespace batchwire
