#include "client/cpp/session.h"

#include "client/cpp/ask.h"
#include "client/cpp/lingering.h"
#include "core/base/status_macros.h"
#include "core/wire/session_codec.h"

namespace batchwire {
namespace {

using Event = Link::Event;

// For what is done on the way out, or to explain an error, and so must not hang.
constexpr absl::Duration kBriefly = absl::Seconds(1);
constexpr absl::Duration kLastWords = absl::Seconds(5);

template <typename Request>
Request RequestFor(const v1::SessionId& id) {
  Request request;
  *request.mutable_session() = id;
  return request;
}

v1::Join NewJoin(std::optional<uint32_t> index) {
  v1::Join join;
  if (index) join.set_index(*index);
  join.set_instance(RandomId());
  join.set_resumable(true);
  join.set_follows_recipes(true);
  return join;
}

}  // namespace

SessionHandle::SessionHandle(Connector connect, std::optional<absl::Duration> reconnect,
                             const v1::SessionInfo& info, Spec spec, const v1::Checkpoint& resume,
                             Creation creation)
    : connect_(std::move(connect)),
      reconnect_(reconnect),
      grace_(absl::Seconds(info.grace_seconds())),
      id_(info.id()),
      spec_(std::move(spec)),
      creation_(std::move(creation)) {
  auto origin = std::make_shared<v1::Origin>();
  origin->set_boot_id(info.boot_id());
  *origin->mutable_spec() = info.spec();
  *origin->mutable_resume() = resume;
  origin_ = std::move(origin);
}

absl::StatusOr<Link::Pointer> SessionHandle::Join(Method method, v1::Join join,
                                                  const Link::Options& options,
                                                  const Timeout& timeout) const {
  *join.mutable_session() = id_;
  *join.mutable_origin() = *origin_;
  BW_ASSIGN_OR_RETURN(
      Link::Pointer link,
      Link::Start(Dialer(connect_, method, std::move(join), reconnect_, grace_), options));
  BW_RETURN_IF_ERROR(link->Await(Event::kWelcome, timeout));
  return link;
}

absl::StatusOr<std::unique_ptr<Producer>> SessionHandle::OpenProducer(
    const ProducerOptions& options, const Timeout& timeout) const {
  v1::Join join = NewJoin(options.index);
  join.set_replayable(options.replayable);
  // Only a lone producer can tell which sample completes a step.
  const size_t step_size =
      spec_.producers == 1 && spec_.batch_size ? *spec_.batch_size * spec_.world_size : SIZE_MAX;
  BW_ASSIGN_OR_RETURN(Link::Pointer link,
                      Join(Method::kProduce, join, {.batch_size = step_size}, timeout));
  return std::make_unique<Producer>(*this, join.instance(), std::move(link));
}

absl::StatusOr<std::unique_ptr<Consumer>> SessionHandle::OpenConsumer(
    const ConsumerOptions& options, const Timeout& timeout) const {
  v1::Join join = NewJoin(options.rank);
  join.set_replica(options.replica);
  join.set_starts_anew(creation_.gave_resume);
  BW_ASSIGN_OR_RETURN(const Uploader uploader, Uploader::Create(options.device));
  BW_ASSIGN_OR_RETURN(Link::Pointer link,
                      Join(Method::kConsume, join, {.uploader = uploader}, timeout));
  return std::make_unique<Consumer>(*this, join.instance(), std::move(link));
}

absl::StatusOr<v1::SessionStatus> SessionHandle::Status(const Timeout& timeout) const {
  v1::GetSessionResponse response;
  BW_RETURN_IF_ERROR(Ask(connect_, Method::kGetSession, RequestFor<v1::GetSessionRequest>(id_),
                         response, timeout));
  if (response.elsewhere().empty()) return response.session().status();
  return absl::NotFoundError(
      "the session has gone, and another replica has its name; join it anew");
}

absl::Status SessionHandle::Finish(const Timeout& timeout) const {
  v1::FinishSessionResponse response;
  return Ask(connect_, Method::kFinishSession, RequestFor<v1::FinishSessionRequest>(id_), response,
             timeout);
}

absl::Status SessionHandle::Delete(const Timeout& timeout) const {
  v1::DeleteSessionResponse response;
  return Ask(connect_, Method::kDeleteSession, RequestFor<v1::DeleteSessionRequest>(id_), response,
             timeout);
}

absl::Status SessionHandle::Explain(absl::Status status) const {
  if (!absl::IsDeadlineExceeded(status)) return status;
  const absl::StatusOr<v1::SessionStatus> now = Status(kBriefly);
  if (now.ok() && now->waiting_for().empty()) return status;
  return absl::DeadlineExceededError(absl::StrCat(
      status.message(), "; ",
      now.ok()
          ? absl::StrCat("the session ", Quoted(id_.name()), " is waiting for ", now->waiting_for())
          : now.status().message()));
}

void Member::GiveUp(const std::string& reason) {
  if (!link_->CheckProcess().ok()) return;
  auto request = RequestFor<v1::AbortSessionRequest>(session_.id_);
  request.set_instance(instance_);
  request.set_reason(Abridged(reason, kKiB));
  v1::AbortSessionResponse response;
  // If this fails, the session learns of the lost call instead.
  Ask(session_.connect_, Method::kAbortSession, request, response, kLastWords).IgnoreError();
  link_->Cancel();
}

Producer::~Producer() {
  Abort("it was dropped before it had finished");
  if (link().CheckProcess().ok() && !link().Has(Event::kEnd)) Linger(TakeLink());
}

absl::Status Producer::EndEpoch(const Timeout& timeout) {
  BW_RETURN_IF_ERROR(session().Explain(link().Await(Event::kRoom, timeout)));
  link().SendMarker(v1::ProduceRequest::MARKER_END_EPOCH);
  return absl::OkStatus();
}

absl::Status Producer::Flush(const Timeout& timeout) {
  BW_RETURN_IF_ERROR(link().CheckProcess());
  if (is_over_) return link().Await(Event::kFinish, timeout);
  link().SendMarker(v1::ProduceRequest::MARKER_FLUSH);
  return session().Explain(link().Await(Event::kReceipt, timeout));
}

absl::Status Producer::Finish(const Timeout& timeout) {
  BW_RETURN_IF_ERROR(link().CheckProcess());
  link().Close();
  BW_RETURN_IF_ERROR(session().Explain(link().Await(Event::kFinish, timeout)));
  is_over_ = true;
  return absl::OkStatus();
}

void Producer::Abort(const std::string& reason) {
  if (std::exchange(is_over_, true) || !link().CheckProcess().ok()) return;
  link().SendMarker(v1::ProduceRequest::MARKER_FLUSH);
  link().Await(Event::kReceipt, kBriefly).IgnoreError();
  GiveUp(reason);
}

absl::StatusOr<std::optional<Batch>> Consumer::Next(const Timeout& timeout) {
  BW_RETURN_IF_ERROR(session().Explain(link().Await(Event::kResult, timeout)));
  return link().Take();
}

v1::Checkpoint Consumer::State() const {
  Checkpoint checkpoint = link().checkpoint();
  // A new epoch may bring other samples, as a new job may.
  if (checkpoint.position.index == 0) checkpoint.schema = nullptr;
  v1::Checkpoint state;
  Encode(checkpoint, state);
  return state;
}

void Consumer::Close() {
  if (!link().CheckProcess().ok()) return;
  link().Close();
  link().Await(Event::kEnd, kLastWords).IgnoreError();
  link().Cancel();
}

}  // namespace batchwire
