#include "client/cpp/connect.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/heap_anchor.h"
#include "core/base/status_macros.h"
#include "core/wire/grpc_stream.h"
#include "core/wire/local_client.h"
#include "core/wire/local_socket.h"
#include "core/wire/security.h"

namespace batchwire {
namespace {

// Wider than the server's for a call, as a rank may take what many producers send.
constexpr size_t kClientWindow = 16 * kMiB;

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsOf(
    const ClientOptions& options) {
  if (!options.tls) return grpc::InsecureChannelCredentials();
  const ClientOptions::Tls& tls = *options.tls;
  if (tls.cert.empty() != tls.key.empty())
    return absl::InvalidArgumentError("a client's certificate and its key go together; give both");
  BW_RETURN_IF_ERROR(CheckTlsFiles(tls.cert, tls.key, tls.ca));
  const auto read = [](const std::string& path) {
    return path.empty() ? std::string() : ReadSmallFile(path);
  };
  grpc::SslCredentialsOptions pems;
  BW_ASSIGN_OR_RETURN(pems.pem_root_certs, read(tls.ca));
  BW_ASSIGN_OR_RETURN(pems.pem_cert_chain, read(tls.cert));
  BW_ASSIGN_OR_RETURN(pems.pem_private_key, read(tls.key));
  return grpc::SslCredentials(pems);
}

// Empty if there is none.
absl::StatusOr<std::string> TokenOf(const std::string& address, const ClientOptions& options) {
  if (options.token.empty() && options.token_file.empty()) return "";
  if (!options.tls && !options.allows_plain_token && !StaysOnMachine(address)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the token would go to ", Quoted(address),
                     " unencrypted; give tls, or turn it off explicitly if something else encrypts "
                     "the traffic"));
  }
  if (options.token_file.empty()) {
    if (IsToken(options.token)) return options.token;
    return absl::InvalidArgumentError("a token has up to 4,096 ASCII characters, and no spaces");
  }
  BW_ASSIGN_OR_RETURN(const std::vector<TokenLine> lines, ReadTokenLines(options.token_file));
  // The last is the newest while one is being replaced.
  if (std::ranges::count(lines, lines.back().name, &TokenLine::name) == std::ssize(lines))
    return lines.back().token;
  return absl::InvalidArgumentError(absl::StrCat(
      Quoted(options.token_file), " has tokens of several names; give the client only its own"));
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> MakeChannel(const std::string& address,
                                                           const ClientOptions& options,
                                                           Method method) {
  std::map<std::string, int> transport = TransportArguments(kClientWindow);
  // Taking a slow server for a lost one costs little if the call can go on in another.
  if (options.reconnect != absl::ZeroDuration()) {
    transport[GRPC_ARG_KEEPALIVE_TIME_MS] = 10'000;
    transport[GRPC_ARG_KEEPALIVE_TIMEOUT_MS] = 20'000;
  }

  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : transport) arguments.SetInt(name, value);
  // glibc recycles reads of one large size. Among smaller ones it keeps returning pages to the
  // system, and the allocator of a user's process is not ours to tune.
  if (method == Method::kCollate || method == Method::kConsume)
    arguments.SetInt(GRPC_ARG_TCP_MIN_READ_CHUNK_SIZE, 4 * kMiB);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A shared connection would remember an earlier failure, and refuse a server that is now up.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A unary answer may hold a checkpoint. Streams check their own messages.
  if (!IsStreaming(method)) arguments.SetMaxReceiveMessageSize(-1);
  if (options.tls && !options.tls->server_name.empty())
    arguments.SetSslTargetNameOverride(options.tls->server_name);
  BW_ASSIGN_OR_RETURN(const auto credentials, CredentialsOf(options));
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

class ClientStream final : public GrpcStream {
 public:
  ClientStream(const std::string& address, const std::shared_ptr<grpc::Channel>& channel,
               const std::string& token, bool has_tls, Method method)
      : GrpcStream(IsStreaming(method) ? Limits{kLargestRequest, kLargestResponse}
                                       : Limits{SIZE_MAX, SIZE_MAX}),
        address_(address),
        has_tls_(has_tls),
        method_(method),
        path_(absl::StrCat("/batchwire.v1.BatchService/", MethodName(method))),
        stub_(channel) {
    if (!token.empty()) context_.AddMetadata("authorization", "Bearer " + token);
    if (IsStreaming(method)) {
      context_.AddMetadata(kCreditsHeader, "1");
      ExpectCredits(kClientWindow);
    }
    call_ = stub_.PrepareCall(&context_, path_, &queue());
    call_->StartCall(Expect(Event::kWrite));
  }

  ~ClientStream() override {
    context_.TryCancel();
    Drain();
  }

  bool WasCancelled() const override { return false; }

 private:
  void StartRead(grpc::ByteBuffer& message, void* tag) override { call_->Read(&message, tag); }
  void StartWrite(const grpc::ByteBuffer& message, void* tag) override {
    call_->Write(message, tag);
  }
  void StartClose(const absl::Status& /*status*/, void* tag) override { call_->WritesDone(tag); }
  void OnMessage(const grpc::ByteBuffer& message) override { anchor_->Note(message); }

  void OnLastMessage(bool /*mid_frame*/) override {
    call_->Finish(&status_, Expect(Event::kCallEnd));
  }

  void OnCallEnd() override {
    const auto code = static_cast<absl::StatusCode>(status_.error_code());
    // These are what gRPC and proxies make of a connection that breaks.
    const bool is_broken =
        IsStreaming(method_) && !context_.GetServerTrailingMetadata().contains(kOwnStatusTrailer) &&
        (code == absl::StatusCode::kUnknown || code == absl::StatusCode::kInternal ||
         code == absl::StatusCode::kCancelled);
    if (code != absl::StatusCode::kUnavailable && !is_broken)
      return EndInput({code, status_.error_message()});
    EndInput(absl::UnavailableError(absl::StrCat(
        "the server at ", Quoted(address_), " is unavailable (", status_.error_message(),
        "); check the address, and that `batchwire serve` is running there ",
        has_tls_ ? "with TLS, that its certificate is from this client's authority and has that "
                   "host's name, and that it accepts this client's certificate"
                 : "without TLS")));
  }

  const std::string address_;
  const bool has_tls_;
  const Method method_;
  const std::string path_;
  grpc::GenericStub stub_;
  const std::shared_ptr<HeapAnchor> anchor_ = HeapAnchor::Share();
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  grpc::Status status_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Stream>> Connect(const std::string& address,
                                                const ClientOptions& options, Method method) {
  if (address.empty())
    return absl::InvalidArgumentError(
        "the address is empty; give HOST:PORT, unix:PATH or local:PATH");
  if (absl::StartsWith(address, kLocalScheme)) {
    if (!options.tls && options.token.empty() && options.token_file.empty())
      return ConnectLocal(address.substr(kLocalScheme.size()), method);
    return absl::InvalidArgumentError(
        "a local socket is guarded by its mode, and has neither TLS nor tokens; leave them out");
  }
  BW_RETURN_IF_ERROR(StartGrpc());
  BW_ASSIGN_OR_RETURN(const std::string token, TokenOf(address, options));
  BW_ASSIGN_OR_RETURN(const auto channel, MakeChannel(address, options, method));
  return std::make_unique<ClientStream>(address, channel, token, options.tls.has_value(), method);
}

}  // namespace batchwire
