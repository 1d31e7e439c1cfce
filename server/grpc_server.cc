#include "server/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>

#include <semaphore>

#include "batchwire/v1/service.grpc.pb.h"
#include "core/base/status_macros.h"
#include "core/wire/grpc_stream.h"
#include "server/call_threads.h"
#include "server/grpc_security.h"
#include "server/health.h"
#include "server/listen.h"

namespace batchwire {
namespace {

using Generated = v1::BatchService;

// Clients refuse trailers over 8 KiB, and each byte of a message may take three there.
constexpr size_t kLongestStatusMessage = 2000;

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          Abridged(status.message(), kLongestStatusMessage)};
}

class RawService final
    : public Generated::WithRawMethod_Collate<
          Generated::WithRawMethod_Produce<Generated::WithRawMethod_Consume<Generated::Service>>> {
 public:
  RawService(batchwire::Service& service, const GrpcSecurity& security)
      : service_(service), security_(security) {}

#define BW_FORWARD(Name)                                                                       \
  grpc::Status Name(grpc::ServerContext* context, const v1::Name##Request* request,            \
                    v1::Name##Response* response) override {                                   \
    return ToGrpc(                                                                             \
        service_.Respond(Method::k##Name, security_.Identify(*context), *request, *response)); \
  }
  BW_UNARY_METHODS(BW_FORWARD)
#undef BW_FORWARD

 private:
  batchwire::Service& service_;
  const GrpcSecurity& security_;
};

constexpr absl::Duration kAcceptInterval = absl::Milliseconds(2);
// For unary calls, health and reflection, whose callers may be anybody.
constexpr int kMostGrpcThreads = 256;

// How far HTTP/2 lets a client send ahead.
size_t WindowFor(const ServerLimits& limits) {
  return limits.max_memory_bytes >= kGiB ? kFirstProbedWindow : kLargestRequest;
}

// Of the calls that follow credits, one for each so much memory may use all of that. Where there
// are more, a narrow window each still fills the link.
constexpr size_t kMemoryPerWideCall = 256 * kMiB;

class ServerStream final : public GrpcStream {
 public:
  // Asks for the next call. `arrivals` gets a tag when there is one, or will be none.
  ServerStream(Method method, RawService& service, grpc::ServerCompletionQueue& arrivals,
               const ServerLimits& limits)
      : GrpcStream({kLargestResponse, limits.max_message_bytes}),
        method_(method),
        window_bytes_(WindowFor(limits)) {
    context_.AsyncNotifyWhenDone(Expect(Event::kCallEnd));
    if (method == Method::kCollate)
      service.RequestCollate(&context_, &call_, &queue(), &arrivals, this);
    if (method == Method::kProduce)
      service.RequestProduce(&context_, &call_, &queue(), &arrivals, this);
    if (method == Method::kConsume)
      service.RequestConsume(&context_, &call_, &queue(), &arrivals, this);
  }

  // A call is over or cancelled by then.
  ~ServerStream() override {
    Drain();
    if (wide_calls_ != nullptr) wide_calls_->release();
  }

  Method method() const { return method_; }
  const grpc::ServerContext& context() const { return context_; }
  void Cancel() { context_.TryCancel(); }
  bool WasCancelled() const override { return context_.IsCancelled(); }
  // The window, and the messages that are being read and written.
  size_t OverheadBytes() const override { return window_bytes_ + 2 * kLargestRequest; }

  // Once the call has come. `wide_calls` must outlive it.
  void ChooseWindow(std::counting_semaphore<>& wide_calls) {
    const bool follows_credits = context_.client_metadata().contains(kCreditsHeader);
    const bool carries_samples = method_ != Method::kConsume;
    if (follows_credits && carries_samples && wide_calls.try_acquire()) {
      wide_calls_ = &wide_calls;
    } else if (follows_credits || !carries_samples) {
      window_bytes_ = Pacer::kNarrowestWindow;
    }
    if (follows_credits) StartCredits(window_bytes_);
  }

 private:
  void StartRead(grpc::ByteBuffer& message, void* tag) override { call_.Read(&message, tag); }
  void StartWrite(const grpc::ByteBuffer& message, void* tag) override {
    call_.Write(message, tag);
  }
  void StartClose(const absl::Status& status, void* tag) override {
    context_.AddTrailingMetadata(kOwnStatusTrailer, "1");
    call_.Finish(ToGrpc(status), tag);
  }
  void OnLastMessage(bool mid_frame) override {
    EndInput(mid_frame ? absl::InvalidArgumentError(
                             "the stream ended before all the bytes that fragments "
                             "announced; see Fragments in service.proto")
                       : absl::OkStatus());
  }
  void OnCallEnd() override {}

  const Method method_;
  size_t window_bytes_;
  std::counting_semaphore<>* wide_calls_ = nullptr;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> call_{&context_};
};

class ThreadPerCallGrpcServer final : public GrpcServer {
 public:
  ThreadPerCallGrpcServer(Service& service, std::unique_ptr<GrpcSecurity> security)
      : service_(service), security_(std::move(security)) {}

  ~ThreadPerCallGrpcServer() override {
    if (server_ != nullptr) {
      health_.Shutdown();
      server_->Shutdown(absl::ToChronoTime(absl::Now() + kShutdownTime));
      acceptor_.join();
      threads_.AwaitEnd(absl::InfiniteFuture());
    }
    arrivals_->Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (arrivals_->Next(&tag, &ok)) {
    }
  }

  const std::string& address() const override { return address_; }
  const std::string& health_address() const override { return health_address_; }
  void Drain() override { health_.Shutdown(); }

  absl::Status Listen(const ServerOptions& options) {
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    SetLimits(options.limits, builder);
    std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> guards;
    guards.push_back(security_->ReflectionGuard());
    builder.experimental().SetInterceptorCreators(std::move(guards));
    int port = 0;
    int health_port = 0;
    builder.AddListeningPort(*options.listen, security_->Credentials(), &port);
    if (options.health)
      builder.AddListeningPort(*options.health, grpc::InsecureServerCredentials(), &health_port);
    builder.RegisterService(&raw_service_).RegisterService(&health_);
    arrivals_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ",
                       Quoted(port != 0 && options.health ? *options.health : *options.listen),
                       "; it is in use, or not an address of this machine"));
    }

    address_ = WithPort(*options.listen, port);
    if (options.health) health_address_ = WithPort(*options.health, health_port);
    acceptor_ = std::thread([this] { Accept(); });
    return absl::OkStatus();
  }

 private:
  static void SetLimits(const ServerLimits& limits, grpc::ServerBuilder& builder) {
    for (const auto& [name, value] : TransportArguments(WindowFor(limits)))
      builder.AddChannelArgument(name, value);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP})
      builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
    // gRPC's own refusal loses the call's finished batches, so the stream's comes first.
    const size_t largest = std::min<size_t>(4 * limits.max_message_bytes, INT32_MAX);
    builder.SetMaxReceiveMessageSize(static_cast<int>(largest));
    // gRPC reads a whole message before it checks the size, or anybody has checked the caller.
    builder.SetResourceQuota(grpc::ResourceQuota()
                                 .Resize(limits.max_memory_bytes + 2 * largest)
                                 .SetMaxThreads(kMostGrpcThreads));
  }

  // Returns the stream that has a call, and sets `ok` to false if it never will. Whoever waits on a
  // queue does the reading for every socket, and handing that over to a call's own thread costs a
  // third of its speed. So while there are calls, this only looks in now and then.
  std::unique_ptr<ServerStream> AwaitArrival(bool& ok) {
    void* tag = nullptr;
    gpr_timespec deadline = gpr_inf_past(GPR_CLOCK_MONOTONIC);
    while (arrivals_->AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::TIMEOUT) {
      if (threads_.AwaitEnd(absl::Now() + kAcceptInterval))
        deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    }
    return std::move(pending_[static_cast<size_t>(static_cast<ServerStream*>(tag)->method())]);
  }

  void Expect(Method method) {
    pending_[static_cast<size_t>(method)] =
        std::make_unique<ServerStream>(method, raw_service_, *arrivals_, service_.limits());
  }

  void Accept() {
    for (const Method method : {Method::kCollate, Method::kProduce, Method::kConsume})
      Expect(method);
    for (size_t num_pending = pending_.size(); num_pending > 0;) {
      bool ok = false;
      std::unique_ptr<ServerStream> stream = AwaitArrival(ok);
      if (!ok) {
        --num_pending;
        continue;
      }
      Expect(stream->method());
      stream->ChooseWindow(wide_calls_);
      threads_.Start(std::move(stream), [this](ServerStream& call) {
        service_.Serve(call.method(), call, security_->Identify(call.context()));
      });
    }
  }

  Service& service_;
  const std::unique_ptr<GrpcSecurity> security_;
  std::string address_;
  std::string health_address_;
  std::counting_semaphore<> wide_calls_{static_cast<ptrdiff_t>(
      std::min<size_t>(service_.limits().max_memory_bytes / kMemoryPerWideCall, INT16_MAX))};

  RawService raw_service_{service_, *security_};
  HealthService health_;
  std::unique_ptr<grpc::ServerCompletionQueue> arrivals_;
  std::unique_ptr<grpc::Server> server_;
  // By method, the stream for the next call.
  std::array<std::unique_ptr<ServerStream>, 3> pending_;
  std::thread acceptor_;
  CallThreads<ServerStream> threads_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const ServerOptions& options,
                                                              Service& service) {
  BW_RETURN_IF_ERROR(StartGrpc());
  BW_ASSIGN_OR_RETURN(std::unique_ptr<GrpcSecurity> security,
                      GrpcSecurity::Create(options.security, service.log()));
  auto server = std::make_unique<ThreadPerCallGrpcServer>(service, std::move(security));
  BW_RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace batchwire
