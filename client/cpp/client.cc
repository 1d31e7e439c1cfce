#include "client/cpp/client.h"

#include "batchwire/v1/service.pb.h"
#include "client/cpp/ask.h"
#include "client/cpp/connect.h"
#include "core/base/status_macros.h"
#include "core/wire/local_socket.h"
#include "core/wire/spec_codec.h"

namespace batchwire {

BatchStream::BatchStream(Link::Pointer link, Feed feed)
    : link_(std::move(link)), feeder_([this, feed = std::move(feed)] {
        SampleWriter writer(*link_);
        feed_status_ = feed(writer);
        link_->Close();
      }) {}

absl::StatusOr<std::optional<Batch>> BatchStream::Next(const Timeout& timeout) {
  BW_RETURN_IF_ERROR(link_->Await(Link::Event::kResult, timeout));
  BW_ASSIGN_OR_RETURN(std::optional<Batch> batch, link_->Take());
  if (batch) return batch;
  if (feeder_.joinable()) feeder_.join();
  BW_RETURN_IF_ERROR(feed_status_);
  return std::nullopt;
}

Client::Client(std::string address, ClientOptions options)
    : reconnect_(options.reconnect), connect_(std::bind_front(Connect, address, options)) {
  if (!address.starts_with(std::string(kLocalScheme))) options_ = std::move(options);
}

template <typename Response>
absl::StatusOr<Connector> Client::AskOwner(Method method,
                                           const google::protobuf::MessageLite& request,
                                           Response& response, const Timeout& timeout) const {
  // It takes more than two only if the name changes hands meanwhile.
  constexpr int kMostAsked = 4;
  Connector connect = connect_;
  for (int count = 0; count < kMostAsked; ++count) {
    BW_RETURN_IF_ERROR(Ask(connect, method, request, response, timeout));
    const bool is_there = response.elsewhere().empty();
    const std::string& address = is_there ? response.session().address() : response.elsewhere();
    if (options_ && !address.empty()) connect = std::bind_front(Connect, address, *options_);
    if (is_there) return connect;
    if (!options_) break;
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "the session belongs to the replica at ", Quoted(response.elsewhere()), "; connect to that"));
}

absl::StatusOr<Link::Pointer> Client::StartRoundTrip(const Spec& spec,
                                                     const std::string& device) const {
  BW_RETURN_IF_ERROR(ValidateRoundTrip(spec));
  BW_ASSIGN_OR_RETURN(const Uploader uploader, Uploader::Create(device));
  v1::CollateRequest request;
  *request.mutable_spec() = EncodeSpec(spec);
  request.set_concurrent_reads(true);
  request.set_follows_recipes(true);
  // The server frees a chunk only as a whole.
  return Link::Start(Dialer(connect_, std::move(request), reconnect_),
                     {spec.batch_size.value_or(SIZE_MAX),
                      spec.max_buffer_bytes.value_or(SIZE_MAX) / 16, uploader});
}

absl::StatusOr<std::unique_ptr<BatchStream>> Client::Batches(Feed feed, const Spec& spec,
                                                             const std::string& device) const {
  BW_ASSIGN_OR_RETURN(Link::Pointer link, StartRoundTrip(spec, device));
  return std::make_unique<BatchStream>(std::move(link), std::move(feed));
}

absl::StatusOr<SessionHandle> Client::OpenSession(const std::string& name, const Spec& spec,
                                                  const Timeout& timeout) const {
  v1::CreateSessionRequest request;
  request.set_name(name);
  return Create(std::move(request), spec, timeout);
}

absl::StatusOr<SessionHandle> Client::ResumeSession(const std::string& name, const Spec& spec,
                                                    const v1::Checkpoint& state,
                                                    const Timeout& timeout) const {
  v1::CreateSessionRequest request;
  request.set_name(name);
  *request.mutable_resume() = state;
  return Create(std::move(request), spec, timeout);
}

absl::StatusOr<SessionHandle> Client::Create(v1::CreateSessionRequest request, const Spec& spec,
                                             const Timeout& timeout) const {
  BW_RETURN_IF_ERROR(Validate(spec));
  *request.mutable_spec() = EncodeSpec(spec);
  v1::CreateSessionResponse response;
  BW_ASSIGN_OR_RETURN(Connector connect,
                      AskOwner(Method::kCreateSession, request, response, timeout));
  return SessionHandle(std::move(connect), reconnect_, response.session(), spec, request.resume(),
                       {request.has_resume(), response.warning()});
}

absl::StatusOr<SessionHandle> Client::JoinSession(const std::string& name, const Timeout& timeout,
                                                  uint64_t generation) const {
  v1::GetSessionRequest request;
  request.mutable_session()->set_name(name);
  request.mutable_session()->set_generation(generation);
  request.set_wants_resume(true);
  v1::GetSessionResponse response;
  absl::StatusOr<Connector> connect;
  absl::Duration pause = absl::Milliseconds(5);
  absl::Time next_try = absl::InfinitePast();
  BW_RETURN_IF_ERROR(
      timeout.Await("nobody created the session " + Quoted(name), [&](absl::Time deadline) {
        absl::SleepFor(std::min(deadline, next_try) - absl::Now());
        if (absl::Now() < next_try) return false;
        connect = AskOwner(Method::kGetSession, request, response,
                           {std::max(timeout.duration, absl::Seconds(1)), timeout.is_interrupted});
        pause = std::min(pause * 2, absl::Milliseconds(500));
        next_try = absl::Now() + pause;
        return !absl::IsNotFound(connect.status()) || generation != 0;
      }));
  BW_RETURN_IF_ERROR(connect.status());
  BW_ASSIGN_OR_RETURN(Spec spec, DecodeSpec(response.session().spec()));
  return SessionHandle(*std::move(connect), reconnect_, response.session(), std::move(spec),
                       response.resume(), {});
}

absl::StatusOr<v1::ListSessionsResponse> Client::Sessions(const Timeout& timeout) const {
  v1::ListSessionsResponse response;
  BW_RETURN_IF_ERROR(
      Ask(connect_, Method::kListSessions, v1::ListSessionsRequest(), response, timeout));
  return response;
}

absl::StatusOr<std::vector<std::string>> Client::Strategies(const Timeout& timeout) const {
  v1::ListStrategiesResponse response;
  BW_RETURN_IF_ERROR(
      Ask(connect_, Method::kListStrategies, v1::ListStrategiesRequest(), response, timeout));
  return std::vector<std::string>(response.names().begin(), response.names().end());
}

}  // namespace batchwire
