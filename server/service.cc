#include "server/service.h"

#include "core/base/status_macros.h"
#include "core/wire/session_codec.h"
#include "core/wire/spec_codec.h"
#include "server/call.h"
#include "server/delivery.h"

namespace batchwire {

namespace {

// How long FinishSession waits for the ranks to learn of it, so that it would outlast the server.
constexpr absl::Duration kLongestRollWait = absl::Seconds(2);

absl::Status Draining() {
  return absl::UnavailableError("the server is shutting down, and takes no new sessions");
}

}  // namespace

Service::Service(Options options)
    : options_(std::move(options)),
      boot_id_(RandomId()),
      budget_(limits().max_memory_bytes),
      registry_(budget_, limits()) {}

void Service::Serve(Method method, Stream& stream, const absl::StatusOr<std::string>& identity) {
  switch (method) {
#define BW_CASE(Name)   \
  case Method::k##Name: \
    return ServeUnary<v1::Name##Request, v1::Name##Response>(stream, identity.value());
    BW_UNARY_METHODS(BW_CASE)
#undef BW_CASE
    default:
      return ServeStreaming(method, stream, identity);
  }
}

void Service::ServeStreaming(Method method, Stream& stream,
                             const absl::StatusOr<std::string>& identity) {
  Call call(*this, method, stream, identity.value_or(""));
  if (!identity.ok()) {
    call.Refuse(identity.status());
    return call.Run();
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
  call.Run();
  const MutexLock lock(mutex_);
  calls_.erase(entry);
}

template <typename Request, typename Response>
void Service::ServeUnary(Stream& stream, const std::string& identity) {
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
          ? Answer(identity, request, response)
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

Registry::Found Service::FindOrRecover(const std::string& identity, const v1::Join& join) {
  Registry::Found found = registry_.Find(identity, join.session());
  if (!absl::IsNotFound(found.status()) || !join.has_origin() ||
      join.origin().boot_id() == boot_id_ || join.session().generation() == 0)
    return found;
  BW_ASSIGN_OR_RETURN(Spec spec, ReadSpec(join.origin().spec()));
  BW_ASSIGN_OR_RETURN(Checkpoint resume, Decode(join.origin().resume()));
  return registry_.Recover(identity, join.session(), std::move(spec), std::move(resume));
}

v1::SessionInfo Service::Describe(NamedSession& named) const {
  v1::SessionInfo info = named.Describe(absl::Now());
  info.set_boot_id(boot_id_);
  info.set_grace_seconds(absl::ToDoubleSeconds(limits().grace));
  return info;
}

absl::Status Service::Answer(const std::string& identity, const v1::CreateSessionRequest& request,
                             v1::CreateSessionResponse& response) {
  BW_ASSIGN_OR_RETURN(Spec spec, ReadSpec(request.spec()));
  std::optional<Checkpoint> resume;
  if (request.has_resume()) {
    BW_ASSIGN_OR_RETURN(resume, Decode(request.resume()));
  }
  response.set_warning(TailWarning(spec));
  BW_ASSIGN_OR_RETURN(const auto named,
                      registry_.Create(identity, request.name(), std::move(spec), resume));
  *response.mutable_session() = Describe(*named);
  return absl::OkStatus();
}

absl::Status Service::Answer(const std::string& identity, const v1::GetSessionRequest& request,
                             v1::GetSessionResponse& response) {
  BW_ASSIGN_OR_RETURN(const auto named, registry_.Find(identity, request.session()));
  *response.mutable_session() = Describe(*named);
  if (request.wants_resume()) Encode(named->resume, *response.mutable_resume());
  return absl::OkStatus();
}

absl::Status Service::Answer(const std::string& identity,
                             const v1::ListSessionsRequest& /*request*/,
                             v1::ListSessionsResponse& response) {
  for (const auto& named : registry_.All()) {
    if (named->owner == identity) *response.add_sessions() = Describe(*named);
  }
  return absl::OkStatus();
}

absl::Status Service::Answer(const std::string& identity, const v1::FinishSessionRequest& request,
                             v1::FinishSessionResponse& /*response*/) {
  BW_ASSIGN_OR_RETURN(const auto named, registry_.Find(identity, request.session()));
  const uint64_t version = named->shared.With([](Session& session) {
    session.Finish(absl::OkStatus(), absl::Now());
    return session.roll_version();
  });
  const absl::Time deadline = absl::Now() + kLongestRollWait;
  while (!named->shared.With([&](Session& session) { return session.IsRollKnown(version); }) &&
         absl::Now() < deadline)
    absl::SleepFor(absl::Milliseconds(1));
  return absl::OkStatus();
}

absl::Status Service::Answer(const std::string& identity, const v1::AbortSessionRequest& request,
                             v1::AbortSessionResponse& /*response*/) {
  BW_ASSIGN_OR_RETURN(const auto named, registry_.Find(identity, request.session()));
  return named->shared.With([&](Session& session) {
    return session.Abort(request.instance(), request.reason(), absl::Now());
  });
}

absl::Status Service::Answer(const std::string& identity, const v1::DeleteSessionRequest& request,
                             v1::DeleteSessionResponse& /*response*/) {
  BW_ASSIGN_OR_RETURN(const auto named, registry_.Find(identity, request.session()));
  registry_.Delete(named);
  return absl::OkStatus();
}

absl::Status Service::Answer(const std::string& /*identity*/,
                             const v1::ListStrategiesRequest& /*request*/,
                             v1::ListStrategiesResponse& response) {
  for (const std::string& name : StrategyNames(Strategies())) response.add_names(name);
  return absl::OkStatus();
}

}  // namespace batchwire
