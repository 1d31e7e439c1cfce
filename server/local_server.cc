#include "server/local_server.h"

#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/wire/local_stream.h"
#include "server/call_threads.h"
#include "server/listen.h"
#include "server/local_pool.h"

namespace batchwire {
namespace {

// All pools together may take one part in this many of the server's memory.
constexpr size_t kPoolShare = 4;

absl::StatusOr<Method> ReadHello(const RecordSocket::Received& hello) {
  if (hello.record.id != Record::kVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the client speaks version ", hello.record.id, " of the local protocol, and the server ",
        Record::kVersion, "; install the same batchwire for both, or connect over gRPC"));
  }
#define BW_METHOD(Name) Method::k##Name,
  for (const Method method :
       {Method::kCollate, Method::kProduce, Method::kConsume, BW_UNARY_METHODS(BW_METHOD)}) {
    if (hello.body == MethodName(method)) return method;
  }
#undef BW_METHOD
  return absl::UnimplementedError("unknown method " + Quoted(hello.body) + "; upgrade the server");
}

class LocalServerStream final : public LocalStream {
 public:
  LocalServerStream(std::unique_ptr<RecordSocket> connection, Budget& budget, Budget& pool_share)
      : LocalStream(std::move(connection)), pool_(socket(), budget, pool_share) {}

  // Returns when the call is over.
  void Serve(Service& service) {
    const absl::Time deadline = absl::Now() + service.limits().grace;
    while (!method_ && !IsOver() && absl::Now() < deadline) Wait(deadline);
    if (!method_ || IsOver()) return;
    if (!method_->ok()) return Close(method_->status());
    if (IsStreaming(**method_)) ShareRings();
    service.Serve(**method_, *this, kDefaultIdentity);
  }

  // For any thread.
  void Cancel() { socket().Disconnect(); }

  void Wait(absl::Time deadline) override {
    LocalStream::Wait(std::min(deadline, pool_.RetireIdle(absl::Now())));
  }

 private:
  absl::Status Handle(RecordSocket::Received received) override {
    if (received.record.kind != Record::Kind::kHello || method_) return NotLocalProtocol();
    method_ = ReadHello(received);
    return absl::OkStatus();
  }

  std::optional<uint32_t> Lend(const Rope& buffer) override {
    return pool_.Lend(buffer, absl::Now());
  }

  // The call's overhead in the budget covers them. If the system refuses, the call is only slower.
  void ShareRings() {
    const auto created = Segment::Create(2 * kRingBytes);
    if (!created.ok() || !socket().TrySend({Record::Kind::kRings}, created->second)) return;
    created->first.KeepFromChildren();
    UseRings(created->first.View(kRingBytes, kRingBytes), created->first.View(0, kRingBytes));
  }

  LocalPool pool_;
  std::optional<absl::StatusOr<Method>> method_;
};

class ThreadPerCallServer final : public LocalServer {
 public:
  ThreadPerCallServer(std::unique_ptr<SocketFile> file, Service& service)
      : service_(service),
        pool_share_(service.budget().capacity() / kPoolShare),
        file_(std::move(file)),
        acceptor_([this] { Accept(); }) {}

  ~ThreadPerCallServer() override { Drain(absl::InfinitePast()); }

  void Drain(absl::Time deadline) override {
    if (acceptor_.joinable()) {
      file_->Close();
      acceptor_.join();
      file_.reset();
    }
    threads_.AwaitEnd(deadline);
  }

 private:
  void Accept() {
    while (std::optional<Descriptor> descriptor = file_->Accept()) {
      auto socket = RecordSocket::Create(*std::move(descriptor), /*takes_descriptors=*/false);
      if (!socket.ok()) continue;
      threads_.Start(
          std::make_unique<LocalServerStream>(*std::move(socket), service_.budget(), pool_share_),
          [this](LocalServerStream& stream) { stream.Serve(service_); });
    }
  }

  Service& service_;
  Budget pool_share_;
  std::unique_ptr<SocketFile> file_;
  CallThreads<LocalServerStream> threads_;
  std::thread acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LocalServer>> LocalServer::Start(const std::string& path,
                                                                Service& service) {
  BW_ASSIGN_OR_RETURN(std::unique_ptr<SocketFile> file, SocketFile::Listen(path));
  return std::make_unique<ThreadPerCallServer>(std::move(file), service);
}

}  // namespace batchwire
