// The service's calls about named sessions.

#include "core/base/status_macros.h"
#include "core/wire/session_codec.h"
#include "server/service.h"

namespace batchwire {
namespace {

// How long FinishSession waits for the ranks to learn of it, so that it would outlast the server.
constexpr absl::Duration kLongestRollWait = absl::Seconds(2);

absl::Status Elsewhere(const std::string& name, const std::string& address) {
  return absl::FailedPreconditionError(absl::StrCat(
      "the session ", Quoted(name), " belongs to the replica at ", address, "; connect to that"));
}

}  // namespace

absl::StatusOr<std::string> Service::FindElsewhere(const std::string& name) {
  if (directory_ == nullptr || registry_.Has(name)) return "";
  BW_ASSIGN_OR_RETURN(const std::string address, directory_->Find(name));
  return address == directory_->address() ? "" : address;
}

absl::StatusOr<std::string> Service::ClaimOrFindElsewhere(const std::string& name) {
  if (directory_ == nullptr || registry_.Has(name)) return "";
  // A replica that would refuse the session must not hold its name.
  if (!registry_.CheckRoom(name).ok()) return FindElsewhere(name);
  BW_ASSIGN_OR_RETURN(const std::string address, directory_->Claim(name));
  return address == directory_->address() ? "" : address;
}

Registry::Found Service::Find(const std::string& identity, const v1::SessionId& id) {
  BW_ASSIGN_OR_RETURN(const std::string address, FindElsewhere(id.name()));
  if (!address.empty()) return Elsewhere(id.name(), address);
  return registry_.Find(identity, id);
}

Registry::Found Service::FindOrRecover(const std::string& identity, const v1::Join& join) {
  if (!join.has_origin() || join.origin().boot_id() == boot_id_ || join.session().generation() == 0)
    return Find(identity, join.session());
  if (Registry::Found found = registry_.Find(identity, join.session());
      !absl::IsNotFound(found.status()))
    return found;
  BW_ASSIGN_OR_RETURN(Spec spec, ReadSpec(join.origin().spec()));
  BW_ASSIGN_OR_RETURN(Checkpoint resume, Decode(join.origin().resume()));
  // A session comes back even while the directory is down, which records it later.
  if (const std::string address = ClaimOrFindElsewhere(join.session().name()).value_or("");
      !address.empty())
    return Lost(Elsewhere(join.session().name(), address).message());
  return registry_.Recover(identity, join.session(), std::move(spec), std::move(resume));
}

v1::SessionInfo Service::Describe(NamedSession& named) const {
  v1::SessionInfo info = named.Describe(absl::Now());
  info.set_boot_id(boot_id_);
  if (directory_ != nullptr) info.set_address(directory_->address());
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
  BW_ASSIGN_OR_RETURN(*response.mutable_elsewhere(), ClaimOrFindElsewhere(request.name()));
  if (!response.elsewhere().empty()) return absl::OkStatus();
  response.set_warning(TailWarning(spec));
  BW_ASSIGN_OR_RETURN(const auto named,
                      registry_.Create(identity, request.name(), std::move(spec), resume));
  *response.mutable_session() = Describe(*named);
  return absl::OkStatus();
}

absl::Status Service::Answer(const std::string& identity, const v1::GetSessionRequest& request,
                             v1::GetSessionResponse& response) {
  BW_ASSIGN_OR_RETURN(*response.mutable_elsewhere(), FindElsewhere(request.session().name()));
  if (!response.elsewhere().empty()) return absl::OkStatus();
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
  BW_ASSIGN_OR_RETURN(const auto named, Find(identity, request.session()));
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
  BW_ASSIGN_OR_RETURN(const auto named, Find(identity, request.session()));
  return named->shared.With([&](Session& session) {
    return session.Abort(request.instance(), request.reason(), absl::Now());
  });
}

absl::Status Service::Answer(const std::string& identity, const v1::DeleteSessionRequest& request,
                             v1::DeleteSessionResponse& /*response*/) {
  BW_ASSIGN_OR_RETURN(const auto named, Find(identity, request.session()));
  registry_.Delete(named);
  return absl::OkStatus();
}

}  // namespace batchwire
