#include "client/cpp/link.h"

#include "core/base/status_macros.h"
#include "core/wire/session_codec.h"

namespace batchwire {
namespace {

// A round trip's batches are fetched ahead up to either limit, but one that waits never stops the
// next. A consumer's are bounded by the server.
constexpr size_t kInboxBytes = 8 * kMiB;
constexpr size_t kInboxBatches = 1024;
// The server may need the memory of a batch of this size for the next.
constexpr size_t kUrgentBytes = kMiB;

}  // namespace

void Link::Deleter::operator()(Link* link) const {
  if (link->process_.IsInherited()) return;
  link->Cancel();
  delete link;
}

absl::StatusOr<Link::Pointer> Link::Start(Dialer dialer, Options options) {
  BW_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, dialer.Dial());
  return Pointer(new Link(std::move(dialer), std::move(stream), options));
}

Link::Link(Dialer dialer, std::unique_ptr<Stream> stream, const Options& options)
    : dialer_(std::move(dialer)),
      method_(dialer_.method()),
      uploader_(options.uploader),
      stream_(std::move(stream)),
      outgoing_(options.batch_size, dialer_.is_lasting()) {
  outgoing_.LimitChunks(options.chunk_bytes);
  io_thread_ = std::jthread([this] { Run(); });
}

absl::Status Link::CheckProcess() const {
  if (!process_.IsInherited()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this stream belongs to the process that this one was forked from; open another here");
}

std::optional<absl::Status> Link::Outcome(Event event) const {
  if (event == Event::kRoom && is_closed_ && end_.value_or(absl::OkStatus()).ok())
    return absl::FailedPreconditionError("the producer is closed; send samples before that");
  const bool has_come = (event == Event::kWelcome && memory_) ||
                        (event == Event::kFinish && is_all_received_) ||
                        (event == Event::kRoom && !outgoing_.has_frame() && !end_) ||
                        (event == Event::kReceipt && received_ >= flushed_) ||
                        (event == Event::kResult && (!inbox_.empty() || end_));
  if (has_come) return absl::OkStatus();
  if (!end_ || !end_->ok() || event >= Event::kFinish) return end_;
  return absl::DataLossError("the server ended the call too early");
}

bool Link::Has(Event event) const {
  const MutexLock lock(mutex_);
  return Outcome(event).has_value();
}

absl::Status Link::Await(Event event, const Timeout& timeout) const {
  BW_RETURN_IF_ERROR(CheckProcess());
  static constexpr std::array<const char*, 6> kFailures = {
      "the server did not answer",
      "the session had no room",
      "the session did not receive the samples",
      "no batch came",
      "the session did not receive the end",
      "the call did not end"};
  std::optional<absl::Status> outcome;
  const absl::Status status =
      timeout.Await(kFailures[static_cast<size_t>(event)], [&](absl::Time deadline) {
        const MutexLock lock(mutex_);
        while (!(outcome = Outcome(event))) {
          if (!mutex_.Wait(event == Event::kRoom ? room_came_ : news_came_, deadline)) return false;
        }
        return true;
      });
  if (status.ok()) return *outcome;
  const MutexLock lock(mutex_);
  return outage_.ok() ? status
                      : absl::Status(status.code(),
                                     absl::StrCat(status.message(), ", while connecting again"));
}

void Link::Send(absl::Span<const FieldView> fields, absl::string_view metadata, size_t count) {
  const MutexLock lock(mutex_);
  if (!IsOpen()) return;
  outgoing_.Add(fields, metadata, count);
  NoteOutput(outgoing_.is_urgent());
}

void Link::SendInvalid(const Path& path, absl::string_view problem) {
  const MutexLock lock(mutex_);
  if (!IsOpen()) return;
  outgoing_.AddInvalid(SampleError(outgoing_.position().index, path, problem));
  NoteOutput(true);
}

void Link::SendMarker(v1::ProduceRequest::Marker marker) {
  const MutexLock lock(mutex_);
  if (marker == v1::ProduceRequest::MARKER_FLUSH) flushed_ = outgoing_.position();
  if (!IsOpen()) return;
  outgoing_.AddMarker(marker);
  NoteOutput(true);
}

size_t Link::SamplesPerChunk(size_t sample_bytes) const {
  const MutexLock lock(mutex_);
  return outgoing_.SamplesPerChunk(sample_bytes);
}

void Link::Close() {
  const MutexLock lock(mutex_);
  if (!IsOpen()) return;
  if (method_ == Method::kProduce) outgoing_.AddMarker(v1::ProduceRequest::MARKER_FINISH);
  if (method_ == Method::kConsume) {
    AddLeave();
    inbox_.clear();
  }
  outgoing_.Seal();
  is_closed_ = true;
  has_room_ = false;
  room_came_.notify_all();
  Wake();
}

void Link::AddLeave() {
  v1::ConsumeRequest request;
  Encode(acknowledged_ = progress_.position, *request.mutable_leave());
  outgoing_.AddFrame({request.SerializeAsString()});
}

void Link::Cancel() {
  const MutexLock lock(mutex_);
  if (!inbox_.empty()) end_.reset();
  inbox_.clear();
  End(absl::CancelledError("the stream was closed"));
  Wake();
}

void Link::NoteOutput(bool is_urgent) {
  if (outgoing_.has_frame()) has_room_ = false;
  if (writer_ == Writer::kIdle || (writer_ == Writer::kLingering && is_urgent)) {
    writer_ = Writer::kBusy;
    Wake();
  }
}

void Link::Wake() {
  if (stream_ != nullptr) stream_->Wake();
}

bool Link::InboxIsFull() const {
  return method_ == Method::kCollate &&
         ((inbox_bytes_ >= kInboxBytes && inbox_.size() > 1) || inbox_.size() >= kInboxBatches);
}

absl::StatusOr<std::optional<Batch>> Link::Take() {
  const MutexLock lock(mutex_);
  if (inbox_.empty()) {
    if (method_ == Method::kConsume && is_closed_)
      return absl::FailedPreconditionError("the consumer is closed; open another to go on");
    if (!end_)
      return absl::FailedPreconditionError(
          "another thread took the batch; use one for each stream");
    BW_RETURN_IF_ERROR(*end_);
    progress_.is_over = true;
    return std::nullopt;
  }
  if (InboxIsFull()) Wake();
  Result result = std::move(inbox_.front());
  inbox_.pop_front();
  inbox_bytes_ -= result.bytes;
  if (method_ == Method::kConsume) {
    Position& next = progress_.position;
    next = result.batch ? Position{result.batch->epoch, result.batch->step + 1}
                        : Position{next.epoch + 1, 0};
    is_acknowledgement_urgent_ |= !result.batch || result.bytes >= kUrgentBytes;
    NoteOutput(is_acknowledgement_urgent_);
  }
  return std::move(result.batch);
}

Link::Progress Link::progress() const {
  const MutexLock lock(mutex_);
  Progress progress = progress_;
  if (method_ == Method::kConsume) return progress;
  progress.position = outgoing_.position();
  progress.summary.skipped = std::max(progress.summary.skipped, skips_.count());
  return progress;
}

Checkpoint Link::checkpoint() const {
  const MutexLock lock(mutex_);
  return memory_->history.At(progress_.position);
}

std::vector<InvalidSample> Link::skipped() const {
  const MutexLock lock(mutex_);
  return skips_.reports();
}

void Link::End(absl::Status status) {
  if (!end_) end_ = std::move(status);
  has_room_ = false;
  room_came_.notify_all();
  news_came_.notify_all();
}

}  // namespace batchwire
