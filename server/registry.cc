#include "server/registry.h"

#include <google/protobuf/util/message_differencer.h>

#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "core/base/status_macros.h"
#include "core/wire/session_codec.h"
#include "core/wire/spec_codec.h"

namespace batchwire {
namespace {

constexpr absl::Duration kSweepInterval = absl::Seconds(1);
// Enough to ride out a slow spell of the producers, without filling the server's memory.
constexpr size_t kDefaultReadAhead = 512 * kMiB;
constexpr size_t kSessionBytes = 16 * kKiB;
constexpr size_t kMemberBytes = 3 * kKiB;
// What a session's copies of its checkpoint take, at most, for each byte of its message.
constexpr size_t kCheckpointGrowth = 32;

absl::Status CheckOwner(const NamedSession& session, const std::string& identity) {
  if (session.owner == identity) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("the session ", Quoted(session.id.name()), " belongs to another identity than ",
                   Quoted(identity), "; use its token or certificate, or choose another name"));
}

absl::Status CheckSameResume(const NamedSession& session, const Checkpoint& resume) {
  if (session.resume.position == resume.position && session.resume.settled == resume.settled)
    return absl::OkStatus();
  const auto spelled = [](Position position) {
    return absl::StrCat("step ", position.index, " of epoch ", position.epoch);
  };
  return absl::InvalidArgumentError(
      absl::StrCat("the session ", Quoted(session.id.name()), " was created to resume at ",
                   spelled(session.resume.position), ", but this resume ",
                   session.resume.position == resume.position ? "has other samples settled there"
                                                              : "is at " + spelled(resume.position),
                   "; give all ranks the same state, join with no spec, or delete the session"));
}

absl::Status Gone(const v1::SessionId& id) {
  return absl::NotFoundError(absl::StrCat(
      "the session ", Quoted(id.name()),
      id.generation() == 0 ? " does not exist; create it with a spec"
                           : " was deleted, has expired or was replaced; create or join it anew"));
}

void Discard(NamedSession& named, absl::string_view fate) {
  named.shared.With([&](Session& session) {
    session.Fail(absl::NotFoundError(absl::StrCat("the session ", Quoted(named.id.name()), fate)),
                 absl::Now());
  });
}

absl::Status CheckSameSpec(const NamedSession& session, const v1::Spec& spec) {
  std::string changes;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&changes);
    if (differencer.Compare(session.spec, spec)) return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the session ", Quoted(session.id.name()), " exists with another spec (",
      Abridged(absl::StrReplaceAll(absl::StripAsciiWhitespace(changes), {{"\n", "; "}}), kKiB),
      "); use the same spec or none, or delete the session"));
}

void Encode(const SessionStatus& status, v1::SessionStatus& out) {
  out.set_state(static_cast<v1::SessionStatus::State>(status.state));
  out.set_error(status.error);
  Encode(status.position, *out.mutable_position());
  out.set_producers(status.producers);
  out.set_consumers(status.consumers);
  out.set_received(status.received);
  Encode(status.summary, *out.mutable_summary());
  out.set_receive_rate(status.rates.received);
  out.set_delivery_rate(status.rates.delivered);
  out.set_starved(status.rates.starved);
  out.set_buffered_samples(status.buffered_samples);
  out.set_buffered_bytes(status.buffered_bytes);
  out.set_max_buffer_bytes(status.max_buffer_bytes);
  out.set_padding(status.padding);
  out.mutable_awaited_producers()->Add(status.awaited_producers.begin(),
                                       status.awaited_producers.end());
  out.mutable_awaited_ranks()->Add(status.awaited_ranks.begin(), status.awaited_ranks.end());
  out.set_waiting_for(status.waiting_for);
}

}  // namespace

v1::SessionInfo NamedSession::Describe(absl::Time now) {
  v1::SessionInfo info;
  *info.mutable_id() = id;
  *info.mutable_spec() = spec;
  Encode(shared.With([&](Session& session) { return session.Status(now); }),
         *info.mutable_status());
  return info;
}

Registry::~Registry() {
  const MutexLock lock(mutex_);
  is_stopping_ = true;
  stop_came_.notify_all();
}

Session::Options SessionOptions(const ServerLimits& limits, Metrics& metrics,
                                size_t read_ahead_bytes, bool is_named) {
  return {limits.grace, read_ahead_bytes,
          is_named,     limits.max_idle,
          limits.sizes, [&metrics](size_t count) { metrics.NoteSkipped(count); }};
}

absl::Status Registry::MakeRoom(const std::string& name) {
  BW_RETURN_IF_ERROR(refusal_);
  if (name.empty() || name.size() > limits_.max_name_bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the session's name has ", name.size(), " bytes, but must have 1 to ",
                     limits_.max_name_bytes, ", which is the server's --max-name"));
  }
  if (sessions_.size() >= limits_.max_sessions && !sessions_.contains(name) &&
      std::erase_if(sessions_, [](const auto& entry) {
        return entry.second->shared.With(std::mem_fn(&Session::IsSpent));
      }) == 0) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server has ", sessions_.size(),
                     " sessions, which is its --max-sessions; raise that, or delete some"));
  }
  return absl::OkStatus();
}

absl::Status Registry::CheckRoom(const std::string& name) {
  const MutexLock lock(mutex_);
  return MakeRoom(name);
}

Registry::Found Registry::Add(const std::string& owner, v1::SessionId id, Spec spec,
                              const Session::Past& past) {
  const std::string name = id.name();
  BW_RETURN_IF_ERROR(MakeRoom(name));
  v1::Spec message = EncodeSpec(spec);
  v1::Checkpoint resume;
  Encode(past.resume, resume);
  auto account = std::make_unique<Budget::Account>(budget_);
  const size_t members = spec.producers.value_or(0) + size_t{spec.world_size} * spec.replicas;
  if (!account->RequestForGood(kSessionBytes + 4 * message.ByteSizeLong() + members * kMemberBytes +
                               kCheckpointGrowth * resume.ByteSizeLong())) {
    return absl::ResourceExhaustedError(
        "the server has no memory for another session; delete some, or raise its --max-memory");
  }
  const Session::Options options =
      SessionOptions(limits_, metrics_, spec.max_buffer_bytes.value_or(kDefaultReadAhead), true);
  BW_ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                      Session::Create(std::move(spec), budget_, options, absl::Now(), past));
  log_.Write(LogLevel::kInfo, past.is_recovered ? "session_recovering" : "session_created",
             {{"identity", owner}, {"session", name}});
  if (!sweeper_.joinable()) sweeper_ = std::jthread([this] { Sweep(); });
  return sessions_[name] = std::shared_ptr<NamedSession>(
             new NamedSession{std::move(id), owner, std::move(message), past.resume,
                              std::move(account), SharedSession(std::move(session))});
}

Registry::Found Registry::Create(const std::string& owner, const std::string& name, Spec spec,
                                 const std::optional<Checkpoint>& resume) {
  const Session::Past past{resume.value_or(Checkpoint())};
  const MutexLock lock(mutex_);
  std::shared_ptr<NamedSession> live;
  if (const auto found = sessions_.find(name);
      found != sessions_.end() && !found->second->shared.With(std::mem_fn(&Session::IsSpent))) {
    live = found->second;
    BW_RETURN_IF_ERROR(CheckOwner(*live, owner));
    // Its ranks' progress since their checkpoint went with them.
    if (!resume || !live->shared.With(std::mem_fn(&Session::IsAbandoned))) {
      BW_RETURN_IF_ERROR(CheckSameSpec(*live, EncodeSpec(spec)));
      BW_RETURN_IF_ERROR(CheckSameResume(*live, past.resume));
      return live;
    }
  }
  v1::SessionId id;
  id.set_name(name);
  id.set_generation(RandomId());
  Found added = Add(owner, std::move(id), std::move(spec), past);
  if (added.ok() && live != nullptr)
    Discard(*live, " was replaced by one that resumes from a checkpoint; join it anew");
  return added;
}

Registry::Found Registry::Recover(const std::string& owner, const v1::SessionId& id, Spec spec,
                                  Checkpoint resume) {
  const MutexLock lock(mutex_);
  if (const auto found = sessions_.find(id.name()); found != sessions_.end()) {
    BW_RETURN_IF_ERROR(CheckOwner(*found->second, owner));
    if (found->second->id.generation() == id.generation()) return found->second;
    return Lost(absl::StrCat("the session ", Quoted(id.name()), " has been created anew"));
  }
  if (std::ranges::count(recovered_, id.generation()) > 0) return Gone(id);
  BW_ASSIGN_OR_RETURN(std::shared_ptr<NamedSession> named,
                      Add(owner, id, std::move(spec), {std::move(resume), true}));
  recovered_.push_back(id.generation());
  if (recovered_.size() > limits_.max_sessions) recovered_.pop_front();
  return named;
}

Registry::Found Registry::Find(const std::string& owner, const v1::SessionId& id) {
  const MutexLock lock(mutex_);
  const auto found = sessions_.find(id.name());
  if (found == sessions_.end() ||
      (id.generation() != 0 && id.generation() != found->second->id.generation()))
    return Gone(id);
  BW_RETURN_IF_ERROR(CheckOwner(*found->second, owner));
  return found->second;
}

void Registry::Close(absl::Status refusal) {
  const MutexLock lock(mutex_);
  refusal_ = std::move(refusal);
}

std::vector<std::shared_ptr<NamedSession>> Registry::All() {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<NamedSession>> all;
  all.reserve(sessions_.size());
  for (const auto& entry : sessions_) all.push_back(entry.second);
  return all;
}

std::vector<std::string> Registry::Names() {
  const MutexLock lock(mutex_);
  return sessions_ | std::views::keys | std::ranges::to<std::vector>();
}

bool Registry::Has(const std::string& name) {
  const MutexLock lock(mutex_);
  return sessions_.contains(name);
}

void Registry::Delete(const std::shared_ptr<NamedSession>& named, const char* event) {
  log_.Write(LogLevel::kInfo, event, {{"identity", named->owner}, {"session", named->id.name()}});
  {
    const MutexLock lock(mutex_);
    if (const auto found = sessions_.find(named->id.name());
        found != sessions_.end() && found->second == named)
      sessions_.erase(found);
  }
  Discard(*named, " was deleted");
}

void Registry::Sweep() {
  while (true) {
    {
      const MutexLock lock(mutex_);
      if (!is_stopping_)
        mutex_.Wait(stop_came_, absl::Now() + std::min(kSweepInterval, limits_.expiry));
      if (is_stopping_) return;
    }
    for (const std::shared_ptr<NamedSession>& named : All()) {
      const bool has_expired = named->shared.With([&](Session& session) {
        session.Tick(absl::Now());
        return absl::Now() >= session.idle_since() + limits_.expiry;
      });
      if (has_expired) Delete(named, "session_expired");
    }
  }
}

}  // namespace batchwire
