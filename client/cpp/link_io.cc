// What a link's own thread does.

#include "client/cpp/link.h"
#include "core/base/status_macros.h"
#include "core/wire/data_codec.h"
#include "core/wire/recipes.h"
#include "core/wire/session_codec.h"

namespace batchwire {
namespace {

constexpr absl::Duration kLinger = absl::Milliseconds(1);

absl::Status MalformedResponse() {
  return absl::DataLossError("the server sent a malformed message");
}

SampleIds StepIdsOf(const Batch& batch) {
  SampleIds ids = batch.step_ids;
  if (ids.ranges().empty())
    ids.AppendRows(batch.sample_ids, 0, batch.num_samples - batch.num_repeats);
  return ids;
}

}  // namespace

void Link::Run() {
  for (absl::Status end = Converse(); AwaitRedial(std::move(end));) {
    absl::StatusOr<std::unique_ptr<Stream>> stream = dialer_.Dial();
    // A file of secrets may be missing while it is replaced.
    if (!stream.ok()) {
      end = absl::UnavailableError(stream.status().message());
      continue;
    }
    {
      const MutexLock lock(mutex_);
      stream_ = *std::move(stream);
    }
    end = Converse();
  }
}

absl::Status Link::Converse() {
  Stream& stream = [this] -> Stream& {
    const MutexLock lock(mutex_);
    opening_ = Opening();
    return *stream_;
  }();
  // A first round trip needs nothing from the server to begin.
  awaits_welcome_ = method_ != Method::kCollate || has_lost_a_call_;
  while (true) {
    absl::Time deadline = absl::InfiniteFuture();
    const bool wrote = WriteOne(stream, deadline);
    Stream::Incoming incoming = stream.Read([this](size_t /*bytes*/) {
      const MutexLock lock(mutex_);
      return !InboxIsFull();
    });
    if (incoming.end) return *std::move(incoming.end);
    if (std::optional<Frame>& frame = incoming.frame) {
      BW_RETURN_IF_ERROR(
          method_ == Method::kCollate   ? Handle<v1::CollateResponse>(*std::move(frame))
          : method_ == Method::kProduce ? Handle<v1::ProduceResponse>(*std::move(frame))
                                        : Handle<v1::ConsumeResponse>(*std::move(frame)));
    }
    {
      const MutexLock lock(mutex_);
      if (end_) return *end_;
    }
    if (!wrote && !incoming.frame) stream.Wait(deadline);
  }
}

Frame Link::Opening() {
  if (memory_) {
    memory_->sent = outgoing_.position();
    memory_->acknowledged = acknowledged_ = progress_.position;
  }
  return dialer_.Opening(memory_);
}

bool Link::AwaitRedial(absl::Status end) {
  const absl::StatusOr<absl::Time> next_try =
      end.ok() ? absl::InfiniteFuture() : dialer_.NextTry(end, absl::Now());
  std::unique_ptr<Stream> finished;
  {
    const MutexLock lock(mutex_);
    finished = std::move(stream_);
    // It is not worth waiting for a server just to tell it that a consumer has left.
    const bool gives_up =
        !next_try.ok() || (method_ == Method::kConsume && is_closed_ && !outage_.ok());
    if (!next_try.ok()) end = next_try.status();
    // A consumer that has every batch has lost nothing with its server.
    const bool has_all = has_lost_a_call_ && memory_ && memory_->roll &&
                         memory_->roll->is_complete && !absl::IsAborted(end);
    if (end.ok() || gives_up) End(has_all ? absl::OkStatus() : end);
    outage_ = std::move(end);
    has_lost_a_call_ = true;
  }
  // That may wait for the server, and so is done without the lock.
  finished.reset();
  const MutexLock lock(mutex_);
  while (!end_ && mutex_.Wait(news_came_, *next_try)) {
  }
  if (end_) outgoing_.Clear();
  return !end_;
}

bool Link::WriteOne(Stream& stream, absl::Time& deadline) {
  if (!stream.CanWrite()) return false;
  if (opening_) {
    stream.Write(*std::exchange(opening_, std::nullopt));
    return true;
  }
  if (awaits_welcome_) return false;
  const absl::Time now = absl::Now();
  Frame frame;
  {
    const MutexLock lock(mutex_);
    const bool lingers = now < last_write_ + kLinger;
    if (!outgoing_.has_frame() && (outgoing_.is_urgent() || !lingers)) outgoing_.Seal();
    if (acknowledged_ < progress_.position && (is_acknowledgement_urgent_ || !lingers)) {
      v1::ConsumeRequest request;
      Encode(acknowledged_ = progress_.position, *request.mutable_acknowledged());
      outgoing_.AddFrame({request.SerializeAsString()});
      is_acknowledgement_urgent_ = false;
      last_write_ = now;
    }
    if (!outgoing_.has_frame()) {
      writer_ = lingers ? Writer::kLingering : Writer::kIdle;
      if (lingers) deadline = last_write_ + kLinger;
      if (is_closed_) stream.Close(absl::OkStatus());
      return is_closed_;
    }
    writer_ = Writer::kBusy;
    frame = outgoing_.Pop();
    has_room_ = !outgoing_.has_frame() && IsOpen();
  }
  room_came_.notify_all();
  // Samples linger only behind other samples.
  if (!frame.buffers.empty()) last_write_ = now;
  stream.Write(std::move(frame));
  return true;
}

// The three kinds of response differ only in which of these cases they have.
template <typename Response>
absl::Status Link::Handle(Frame frame) {
  google::protobuf::Arena arena;
  auto& response = NewMessage<Response>(arena);
  if (!response.ParseFromString(frame.header)) return MalformedResponse();
  Position retired;
  if constexpr (requires { response.epoch_end(); }) {
    retired = Decode(response.retired());
    if (response.has_epoch_end()) return AddResult({}, response.record(), retired);
  }
  if constexpr (requires { response.batch(); }) {
    if (response.has_batch()) {
      BW_RETURN_IF_ERROR(FollowRecipes(response.recipes(), frame));
      return HandleBatch(response.batch(), response.record(), retired, std::move(frame));
    }
  }
  const MutexLock lock(mutex_);
  if (response.has_welcome()) BW_RETURN_IF_ERROR(Welcome(response.welcome()));
  if constexpr (requires { response.summary(); }) {
    // A server that was restarted may know less than the client.
    if (response.has_summary() && response.summary().delivered() >= progress_.summary.delivered)
      progress_.summary = Decode(response.summary());
  }
  if constexpr (requires { response.skipped(); }) {
    if (response.has_skipped()) skips_.Add(Decode(response.skipped()));
    if (response.has_released() && memory_) {
      const Release release = Decode(response.released());
      memory_->retired = release.retired;
      outgoing_.Forget(release);
      return absl::OkStatus();
    }
  }
  if constexpr (requires { response.received(); }) {
    if (response.has_received()) {
      received_ = Decode(response.received().position());
      is_all_received_ |= response.received().is_final();
      skips_.Correct(response.received().skipped());
    }
  }
  if constexpr (requires { response.roll(); }) {
    if (response.has_roll() && memory_) {
      memory_->roll = Decode(response.roll());
      v1::ConsumeRequest request;
      request.set_roll_version(memory_->roll->version);
      if (!is_closed_) outgoing_.AddFrame({request.SerializeAsString()});
    }
  }
  news_came_.notify_all();
  return absl::OkStatus();
}

absl::Status Link::HandleBatch(const v1::Batch& header, const v1::StepRecord& record,
                               Position retired, Frame frame) {
  const size_t bytes = frame.size_bytes();
  BW_ASSIGN_OR_RETURN(Batch batch, DecodeBatch(header, std::move(frame)));
  BW_ASSIGN_OR_RETURN(batch, uploader_.Upload(std::move(batch)));
  return AddResult({std::move(batch), bytes}, record, retired);
}

absl::Status Link::AddResult(Result result, const v1::StepRecord& message, Position retired) {
  std::shared_ptr<StepRecord> record;
  if (method_ == Method::kConsume || dialer_.is_lasting()) {
    absl::StatusOr<StepRecord> decoded = Decode(message, {});
    if (!decoded.ok() || decoded->epoch_end.has_value() == result.batch.has_value())
      return MalformedResponse();
    record = std::make_shared<StepRecord>(*std::move(decoded));
    if (result.batch) record->ids = StepIdsOf(*result.batch);
  }
  {
    const MutexLock lock(mutex_);
    if (end_ || (method_ == Method::kConsume && is_closed_)) return absl::OkStatus();
    if (record != nullptr) {
      if (!memory_) return MalformedResponse();
      History& history = memory_->history;
      record->position = history.end();
      if (result.batch && record->position != Position{result.batch->epoch, result.batch->step})
        return absl::DataLossError("the server sent a batch out of its turn");
      if (record->epoch_end) progress_.summary = *record->epoch_end;
      history.Add(std::move(record));
      memory_->retired = std::max(memory_->retired, retired);
      history.Trim(method_ == Method::kConsume ? std::min(retired, progress_.position)
                                               : history.end());
    }
    inbox_bytes_ += result.bytes;
    inbox_.push_back(std::move(result));
  }
  news_came_.notify_all();
  return absl::OkStatus();
}

absl::Status Link::Welcome(const v1::Welcome& welcome) {
  if (dialer_.NoteWelcome(welcome)) skips_.ChangeServer();
  awaits_welcome_ = false;
  outage_ = absl::OkStatus();
  const Position position = Decode(welcome.position());
  if (memory_) {
    outgoing_.Rewind(position);
    // The flush also says how far samples were released.
    if (method_ == Method::kProduce && !is_closed_)
      outgoing_.AddMarker(v1::ProduceRequest::MARKER_FLUSH);
    if (method_ == Method::kConsume && is_closed_) AddLeave();
    has_room_ = !outgoing_.has_frame() && IsOpen();
    return absl::OkStatus();
  }
  absl::StatusOr<History> history = Decode(welcome.history(), 0);
  if (!history.ok()) return MalformedResponse();
  memory_ = {.inherited = welcome.inherits() ? position : Position(),
             .history = *std::move(history)};
  progress_.index = welcome.index();
  if (method_ == Method::kConsume) {
    acknowledged_ = progress_.position = position;
    progress_.summary = memory_->history.base().summary;
  } else if (method_ == Method::kProduce) {
    flushed_ = received_ = position;
    outgoing_.MoveTo(position);
    outgoing_.LimitChunks(welcome.chunk_bytes());
  }
  return absl::OkStatus();
}

}  // namespace batchwire
