#include "server/service.h"

#include "core/base/status_macros.h"
#include "core/wire/session_codec.h"
#include "core/wire/spec_codec.h"
#include "server/call.h"
#include "server/delivery.h"

namespace batchwire {

namespace {

absl::Status Draining() {
  return absl::UnavailableError("the server is shutting down, and takes no new sessions");
}

}  // namespace

Service::Service(Options options, std::unique_ptr<Directory> directory)
    : options_(std::move(options)),
      boot_id_(RandomId()),
      log_(options_.log_level),
      budget_(limits().max_memory_bytes),
      registry_(budget_, limits(), metrics_, log_),
      directory_(std::move(directory)) {
  if (directory_ != nullptr) directory_->Tend([this] { return registry_.Names(); }, log_);
}

void Service::Serve(Method method, Stream& stream, const absl::StatusOr<std::string>& identity) {
  switch (method) {
#define BW_CASE(Name)   \
  case Method::k##Name: \
    return ServeUnary<v1::Name##Request, v1::Name##Response>(method, stream, identity.value());
    BW_UNARY_METHODS(BW_CASE)
#undef BW_CASE
    default:
      return ServeStreaming(method, stream, identity);
  }
}

void Service::ServeStreaming(Method method, Stream& stream,
                             const absl::StatusOr<std::string>& identity) {
  Call call(*this, method, stream, identity.value_or(""));
  const auto run = [&] {
    const absl::Status status = call.Run();
    NoteEnd(method, identity.value_or(""), call.session_name(), status);
  };
  if (!identity.ok()) {
    call.Refuse(identity.status());
    return run();
  }
  std::list<Call*>::iterator entry;
  {
    const MutexLock lock(mutex_);
    if (calls_.size() >= limits().max_streams) {
      call.Refuse(absl::ResourceExhaustedError(
          absl::StrCat("the server has ", limits().max_streams,
                       " streams, which is its --max-streams; raise that, or close some")));
    }
    entry = calls_.insert(calls_.end(), &call);
    if (is_shutting_down_) call.Shutdown();
  }
  run();
  const MutexLock lock(mutex_);
  calls_.erase(entry);
}

void Service::NoteEnd(Method method, const std::string& identity, const std::string& session,
                      const absl::Status& status) {
  metrics_.NoteCallEnd(method, status.code());
  // That is how clients leave a round trip early, and wait for a session to be created.
  const bool is_usual = status.ok() || (method == Method::kCollate && absl::IsCancelled(status)) ||
                        (method == Method::kGetSession && absl::IsNotFound(status));
  log_.Write(is_usual ? LogLevel::kDebug : LogLevel::kWarning, "call_ended",
             {{"method", MethodName(method)},
              {"identity", identity},
              {"session", session},
              {"code", absl::StatusCodeToString(status.code())},
              {"error", status.message()}});
}

Metrics::Levels Service::Levels() {
  Metrics::Levels levels{budget_.used_bytes(), budget_.capacity()};
  for (const auto& named : registry_.All()) {
    const SessionStatus::State state = named->shared.With(std::mem_fn(&Session::state));
    if (state == SessionStatus::State::kFailed) ++levels.num_failed_sessions;
    if (state < SessionStatus::State::kFinished) ++levels.num_live_sessions;
  }
  const MutexLock lock(mutex_);
  levels.num_streams = calls_.size();
  return levels;
}

template <typename Request, typename Response>
void Service::ServeUnary(Method method, Stream& stream, const std::string& identity) {
  const auto await = [&](absl::FunctionRef<bool()> has_happened) {
    while (!stream.IsOver()) {
      if (has_happened()) return true;
      stream.Wait(absl::InfiniteFuture());
    }
    return false;
  };
  Stream::Incoming incoming;
  bool fits = true;
  if (!await([&] {
        incoming =
            stream.Read([&](size_t bytes) { return fits = bytes <= limits().max_message_bytes; });
        return incoming.frame || incoming.end || !fits;
      }))
    return;
  Request request;
  Response response;
  const absl::Status status =
      !fits ? absl::ResourceExhaustedError("the request is over the server's --max-message")
      : incoming.frame && request.ParseFromString(incoming.frame->header)
          ? Respond(method, identity, request, response)
          : absl::InvalidArgumentError("the request is missing or malformed");
  if (status.ok()) stream.Write({response.SerializeAsString()});
  if (await([&] { return stream.CanWrite(); })) stream.Close(status);
  await([] { return false; });
}

void Service::Drain() {
  is_draining_ = true;
  registry_.Close(Draining());
}

absl::Status Service::CheckNotDraining() const {
  return is_draining_ ? Draining() : absl::OkStatus();
}

bool Service::IsQuiet() {
  for (const auto& named : registry_.All()) {
    if (named->shared.With(std::mem_fn(&Session::HasBacklog))) return false;
  }
  const MutexLock lock(mutex_);
  return calls_.empty();
}

void Service::Shutdown() {
  Drain();
  const MutexLock lock(mutex_);
  is_shutting_down_ = true;
  for (Call* call : calls_) call->Shutdown();
}

absl::StatusOr<Spec> Service::ReadSpec(const v1::Spec& message) const {
  BW_ASSIGN_OR_RETURN(Spec spec, DecodeSpec(message));
  BW_RETURN_IF_ERROR(CheckDevice(spec.device));
  BW_RETURN_IF_ERROR(ResolvePlugins(Strategies(), spec.strategy));
  return spec;
}

absl::Status Service::Answer(const std::string& /*identity*/,
                             const v1::ListStrategiesRequest& /*request*/,
                             v1::ListStrategiesResponse& response) {
  for (const std::string& name : StrategyNames(Strategies())) response.add_names(name);
  return absl::OkStatus();
}

}  // namespace batchwire
