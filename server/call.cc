#include "server/call.h"

#include "core/base/status_macros.h"
#include "core/wire/envelope.h"
#include "core/wire/session_codec.h"
#include "server/service.h"

namespace batchwire {
namespace {

// How far the server reads past finished batches for a client that may write before it reads.
constexpr size_t kMostReadAhead = 64 * kMiB;
constexpr absl::Duration kLongestWait = absl::Seconds(1);
constexpr absl::Duration kJoinInterval = absl::Milliseconds(2);
// What decoding an opening message may take, for each of its bytes.
constexpr size_t kOpeningGrowth = 16;

absl::Status NoOpening(Method method) {
  return absl::FailedPreconditionError(absl::StrCat("the stream has no ",
                                                    method == Method::kCollate ? "spec" : "join",
                                                    "; send one as its first message"));
}

template <typename Request>
absl::StatusOr<Request> Parse(const Frame& frame) {
  if (Request request; request.ParseFromString(frame.header)) return request;
  return absl::InvalidArgumentError(absl::StrCat("a message is not a valid ",
                                                 std::string(Request::descriptor()->name()),
                                                 "; serialize it from service.proto"));
}

absl::Status OutOfPlace(bool is_opening, absl::string_view opening, absl::string_view usual) {
  return is_opening ? absl::FailedPreconditionError(absl::StrCat(
                          "the stream has a ", opening, " already; open another for a new one"))
                    : absl::InvalidArgumentError(absl::StrCat(
                          "a message has no ", usual, "; set one of the kinds in its proto"));
}

Delivery DeliveryFor(const Stream& stream, bool follows_recipes) {
  if (stream.SharesMemory()) return Delivery::kShared;
  return follows_recipes ? Delivery::kWithRecipes : Delivery::kWhole;
}

}  // namespace

Call::Call(Service& service, Method method, Stream& stream, std::string identity)
    : service_(service),
      method_(method),
      stream_(stream),
      identity_(std::move(identity)),
      account_(service.budget()) {}

void Call::Shutdown() {
  shutdown_ = true;
  stream_.Wake();
}

void Call::Wake() {
  if (std::this_thread::get_id() != thread_) return stream_.Wake();
  has_news_ = true;
}

absl::Status Call::Run() {
  if (!input_end_ && !account_.RequestForGood(stream_.OverheadBytes())) {
    EndInput(
        absl::ResourceExhaustedError(
            "the server has no memory for another call; retry later, or raise its --max-memory"),
        absl::Now());
  }
  while (!stream_.IsOver()) {
    const absl::Time now = absl::Now();
    ObeySignals(now);
    has_news_ = false;
    if (Send() || (joining_ ? ContinueJoining(now) : Receive(now))) {
      waiting_since_ = absl::InfiniteFuture();
    } else if (!CheckPatience(now) && !has_news_) {
      Wait(now);
    }
  }
  if (may_have_finished_ && !stream_.WasCancelled())
    receiver_->TakeMarker(v1::ProduceRequest::MARKER_FINISH, absl::Now()).IgnoreError();
  return sent_end_.value_or(absl::CancelledError("the client left, or its connection was lost"));
}

void Call::ObeySignals(absl::Time now) {
  if (eviction_.load() && eviction_.exchange(false)) Withdraw("the client has connected again");
  if (!shutdown_.load() || !shutdown_.exchange(false)) return;
  const absl::Status status = absl::UnavailableError("the server is shutting down");
  if (is_lasting_) return Withdraw(status.message());
  if (shared_ != nullptr) shared_->With([&](Session& session) { session.Finish(status, now); });
  if (!sender_) EndInput(status, now);
}

void Call::Withdraw(absl::string_view reason) {
  stream_.DiscardInput();
  may_have_finished_ = false;
  joining_.reset();
  sender_.reset();
  receiver_.reset();
  shared_ = nullptr;
  input_end_ = absl::UnavailableError(reason);
}

void Call::Wait(absl::Time now) {
  const absl::Time patience = std::min(now + (joining_ ? kJoinInterval : kLongestWait),
                                       waiting_since_ + service_.limits().grace);
  // Of many producers, only those that wait for room need to keep the session's time.
  const bool keeps_time = sender_ || (receiver_ && receiver_->is_blocked());
  const absl::Time deadline =
      keeps_time ? std::min(patience, shared_->With(std::mem_fn(&Session::NextDeadline)))
                 : patience;
  stream_.Wait(deadline);
  const absl::Time start = std::exchange(now, absl::Now());
  if (receiver_ && receiver_->is_blocked()) service_.metrics().NoteProducerWait(now - start);
  if (sender_ && sender_->is_starved()) service_.metrics().NoteConsumerWait(now - start);
  if (now >= deadline && shared_ != nullptr)
    shared_->With([&](Session& session) { session.Tick(now); });
}

bool Call::Send() {
  if (!stream_.CanWrite()) return false;
  std::optional<Frame> frame = std::exchange(welcome_, std::nullopt);
  if (joining_) return false;
  const bool has_ended = sender_ && sender_->end();
  if (!frame && receiver_) frame = receiver_->TakeResponse(is_lasting_ && !has_ended);
  if (!frame && sender_) frame = sender_->Next();
  // Planning may have skipped samples, whose reports come before the end.
  if (!frame && sender_ && sender_->end() && receiver_) frame = receiver_->TakeResponse(false);
  if (!frame && sender_ && sender_->end() && !std::exchange(summary_sent_, true))
    frame = sender_->SummaryFrame();
  if (frame) {
    stream_.Write(*std::move(frame));
    return true;
  }
  const std::optional<absl::Status>& end = sender_ ? sender_->end() : input_end_;
  if (!end || (end->ok() && !MayClose())) return false;
  stream_.Close(*(sent_end_ = end));
  return true;
}

bool Call::MayClose() {
  return method_ != Method::kProduce || !is_lasting_ || !receiver_ ||
         shared_->With([&](Session& session) { return session.IsDismissed(receiver_->index()); });
}

bool Call::Receive(absl::Time now) {
  if (input_end_) return false;
  absl::Status error;
  const auto is_allowed = [&](const absl::StatusOr<bool>& answer) {
    error = answer.status();
    return answer.value_or(false);
  };
  Stream::Incoming incoming;
  if (receiver_ && !receiver_->is_finished())
    error = shared_->With(std::mem_fn(&Session::input_error));
  if (error.ok() && (!receiver_ || is_allowed(receiver_->Offer(now)))) {
    incoming = stream_.Read([&](size_t bytes) {
      error = CheckSize(bytes);
      return error.ok() && (!receiver_ || is_allowed(receiver_->MayRead(bytes, now)));
    });
  }
  if (incoming.frame) error = Handle(*std::move(incoming.frame), now);
  if (incoming.end) HandleEnd(*incoming.end, now);
  if (!error.ok()) EndInput(error, now);
  return incoming.frame || input_end_;
}

absl::Status Call::CheckSize(size_t bytes) {
  if (bytes <= kLargestRequest) return absl::OkStatus();
  const ServerLimits& limits = service_.limits();
  if (receiver_) {
    // A message may hold many small samples, and a sample has its description beside it.
    if (bytes <= limits.max_message_bytes + limits.sizes.sample_bytes + limits.sizes.metadata_bytes)
      return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("a message of ", bytes, " bytes is over the server's --max-sample of ",
                     limits.sizes.sample_bytes, "; raise that, or send smaller samples"));
  }
  // Only an opening that says where to go on from can be large.
  if (shared_ == nullptr && bytes <= limits.max_message_bytes &&
      account_.RequestForGood(stream_.OverheadBytes() + kOpeningGrowth * bytes))
    return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("a message that has no samples, of ", bytes,
                   " bytes, is too large for the server's --max-message or --max-memory"));
}

void Call::HandleEnd(const absl::Status& status, absl::Time now) {
  if (shared_ == nullptr) return EndInput(status.ok() ? NoOpening(method_) : status, now);
  // A resumable producer that was cut off among fragments may yet come back.
  if (!status.ok() && !is_resumable_) return EndInput(status, now);
  input_end_ = status;
  if (method_ == Method::kCollate) {
    // The consumer gets any error.
    receiver_->Finish(sent_before_, now).IgnoreError();
  } else if (receiver_ && receiver_->is_finished()) {
    // It reads no more, though it may stay until its samples have retired.
    account_.Update(0);
  } else if (receiver_) {
    may_have_finished_ = !is_resumable_;
    if (is_resumable_ && status.ok())
      input_end_ = absl::FailedPreconditionError(
          "a resumable producer must send MARKER_FINISH before it half-closes");
  }
}

void Call::EndInput(absl::Status status, absl::Time now) {
  if (input_end_) return;
  stream_.DiscardInput();
  joining_.reset();
  if (!status.ok() && shared_ != nullptr) {
    shared_->With([&](Session& session) {
      if (method_ == Method::kCollate) session.Finish(status, now);
      if (method_ == Method::kProduce)
        session.AbortProducer(receiver_->index(), std::string(status.message()), now);
    });
  }
  if (method_ == Method::kConsume) sender_.reset();
  input_end_ = std::move(status);
}

bool Call::CheckPatience(absl::Time now) {
  const absl::Duration grace = service_.limits().grace;
  const bool is_deadlocked = may_deadlock_ && receiver_->is_blocked() && !stream_.CanWrite();
  const bool is_stalled = method_ == Method::kProduce && receiver_ &&
                          receiver_->receiving_since() != absl::InfiniteFuture();
  if (input_end_ || joining_ || (shared_ != nullptr && !is_deadlocked && !is_stalled)) {
    waiting_since_ = absl::InfiniteFuture();
    return false;
  }
  waiting_since_ = std::min(waiting_since_, now);
  if (now < waiting_since_ + grace) return false;
  EndInput(shared_ == nullptr ? NoOpening(method_)
           : is_stalled
               ? absl::DeadlineExceededError(absl::StrCat(
                     "a message was still incomplete after ", absl::FormatDuration(grace),
                     "; send smaller ones, or raise the server's --grace"))
               : absl::FailedPreconditionError(absl::StrCat(
                     "the session's buffer is full, and the client has read nothing for ",
                     absl::FormatDuration(grace),
                     "; read batches while you write samples, and then set concurrent_reads")),
           now);
  return true;
}

absl::Status Call::Handle(Frame frame, absl::Time now) {
  if (method_ == Method::kConsume) return HandleConsume(frame, now);
  return method_ == Method::kCollate ? HandleCollate(std::move(frame), now)
                                     : HandleProduce(std::move(frame), now);
}

absl::Status Call::HandleCollate(Frame frame, absl::Time now) {
  BW_ASSIGN_OR_RETURN(const auto request, Parse<v1::CollateRequest>(frame));
  if (shared_ == nullptr)
    return request.has_spec() ? OpenRoundTrip(request, now) : NoOpening(method_);
  if (request.has_position()) receiver_->MoveTo(Decode(request.position()));
  if (request.has_chunk()) return receiver_->TakeChunk(request.chunk(), std::move(frame));
  if (request.has_invalid()) return receiver_->TakeInvalid(request.invalid(), now);
  return OutOfPlace(request.has_spec(), "spec", "chunk");
}

absl::Status Call::HandleProduce(Frame frame, absl::Time now) {
  BW_ASSIGN_OR_RETURN(const auto request, Parse<v1::ProduceRequest>(frame));
  if (shared_ == nullptr)
    return request.has_join() ? BeginJoining(request.join()) : NoOpening(method_);
  if (request.has_position()) receiver_->MoveTo(Decode(request.position()));
  if (request.has_chunk()) return receiver_->TakeChunk(request.chunk(), std::move(frame));
  if (request.has_invalid()) return receiver_->TakeInvalid(request.invalid(), now);
  if (request.has_marker()) return receiver_->TakeMarker(request.marker(), now);
  return OutOfPlace(request.has_join(), "join", "chunk");
}

absl::Status Call::HandleConsume(const Frame& frame, absl::Time now) {
  BW_ASSIGN_OR_RETURN(const auto request, Parse<v1::ConsumeRequest>(frame));
  if (shared_ == nullptr)
    return request.has_join() ? BeginJoining(request.join()) : NoOpening(method_);
  if (request.has_roll_version()) {
    sender_->AcknowledgeRoll(request.roll_version());
  } else if (request.has_acknowledged()) {
    sender_->Acknowledge(Decode(request.acknowledged()));
  } else if (request.has_leave()) {
    sender_->Acknowledge(Decode(request.leave()));
    sender_->Dismiss();
    EndInput(absl::OkStatus(), now);
  } else {
    return OutOfPlace(request.has_join(), "join", "position");
  }
  return absl::OkStatus();
}

absl::Status Call::OpenRoundTrip(const v1::CollateRequest& request, absl::Time now) {
  BW_RETURN_IF_ERROR(service_.CheckNotDraining());
  BW_ASSIGN_OR_RETURN(Spec spec, service_.ReadSpec(request.spec()));
  BW_RETURN_IF_ERROR(ValidateRoundTrip(spec));
  BW_ASSIGN_OR_RETURN(Checkpoint resume, Decode(request.restart().resume()));
  resume.num_producers = 1;
  const Session::Options options =
      SessionOptions(service_.limits(), service_.metrics(),
                     request.concurrent_reads() ? 0 : kMostReadAhead, false);
  BW_ASSIGN_OR_RETURN(
      std::unique_ptr<Session> session,
      Session::Create(std::move(spec), service_.budget(), options, now, {std::move(resume)}));

  is_lasting_ = request.has_restart();
  sent_before_ = Decode(request.restart().sent());
  Applicant applicant{.wake = [this] { Wake(); }};
  BW_ASSIGN_OR_RETURN(const Session::Place consumer, session->JoinConsumer(applicant, now));
  applicant.is_lasting = is_lasting_;
  BW_ASSIGN_OR_RETURN(const Session::Place producer,
                      session->JoinProducer(applicant, now, Recollection{.sent = sent_before_}));
  shared_ = std::make_shared<SharedSession>(std::move(session));
  receiver_.emplace(*shared_, service_.metrics(), producer);
  sender_.emplace(
      *shared_, service_.metrics(), consumer, consumer.position,
      BatchSender::Options{.sends_epoch_ends = false,
                           .sends_records = is_lasting_,
                           .delivery = DeliveryFor(stream_, request.follows_recipes())});
  may_deadlock_ = !request.concurrent_reads();
  if (!is_lasting_) return absl::OkStatus();
  v1::CollateResponse response;
  response.mutable_welcome()->set_grace_seconds(absl::ToDoubleSeconds(service_.limits().grace));
  Encode(producer.position, *response.mutable_welcome()->mutable_position());
  welcome_ = {response.SerializeAsString()};
  return absl::OkStatus();
}

absl::Status Call::BeginJoining(const v1::Join& join) {
  session_name_ = join.session().name();
  is_resumable_ = join.resumable();
  follows_recipes_ = join.follows_recipes();
  is_lasting_ = join.resumable() && join.has_origin();
  const auto evict = [this] {
    if (!eviction_.exchange(true)) stream_.Wake();
  };
  BW_ASSIGN_OR_RETURN(
      joining_, Joining::Begin(service_, identity_, method_, join, [this] { Wake(); }, evict));
  return absl::OkStatus();
}

bool Call::ContinueJoining(absl::Time now) {
  if (shared_ == nullptr) {
    const absl::StatusOr<std::optional<Session::Place>> place = joining_->TakePlace(now);
    if (!place.ok() || joining_->is_dismissed()) {
      EndInput(place.status(), now);
      return true;
    }
    if (!*place) return false;
    shared_ = joining_->shared();
    account_.Update(stream_.OverheadBytes());
    if (method_ == Method::kProduce) {
      receiver_.emplace(*shared_, service_.metrics(), **place);
    } else {
      sender_.emplace(*shared_, service_.metrics(), **place, joining_->acknowledged(),
                      BatchSender::Options{.is_resumable = is_resumable_,
                                           .sends_records = is_resumable_,
                                           .delivery = DeliveryFor(stream_, follows_recipes_)});
    }
  }
  welcome_ = joining_->TakeWelcome();
  if (welcome_) joining_.reset();
  return welcome_.has_value();
}

}  // namespace batchwire
