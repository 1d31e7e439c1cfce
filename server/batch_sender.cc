#include "server/batch_sender.h"

#include "core/wire/session_codec.h"

namespace batchwire {

namespace {

// A resumable consumer always reads, so that it learns at once of a lost connection. These bound
// what it has to hold, but large batches never wait behind fewer than kLeastInFlight.
constexpr size_t kMostBytesInFlight = 16 * kMiB;
constexpr size_t kLeastInFlight = 3;
constexpr size_t kMostInFlight = 2048;

}  // namespace

BatchSender::BatchSender(SharedSession& shared, Metrics& metrics, const Session::Place& place,
                         Position acknowledged, Options options)
    : shared_(shared),
      metrics_(metrics),
      index_(place.index),
      options_(options),
      acknowledged_(acknowledged),
      sent_(place.position),
      joined_(place.position) {}

BatchSender::~BatchSender() {
  shared_.With(
      [&](Session& session) { session.LeaveConsumer(index_, is_dismissed_, absl::Now()); });
}

void BatchSender::Acknowledge(Position position) {
  if (position <= acknowledged_) return;
  acknowledged_ = std::min(position, sent_);
  for (; !in_flight_.empty() && in_flight_.front().first < position; in_flight_.pop_front())
    bytes_in_flight_ -= in_flight_.front().second;
  shared_.With([&](Session& session) { session.Acknowledge(index_, position, absl::Now()); });
}

void BatchSender::AcknowledgeRoll(uint64_t version) {
  shared_.With([&](Session& session) { session.AcknowledgeRoll(index_, version); });
}

bool BatchSender::HasWindow() const {
  return acknowledged_ >= joined_ && in_flight_.size() < kMostInFlight &&
         (bytes_in_flight_ < kMostBytesInFlight || in_flight_.size() < kLeastInFlight);
}

std::optional<Frame> BatchSender::Next() {
  is_starved_ = false;
  while (!end_) {
    if (!options_.is_resumable) Acknowledge(sent_);
    std::optional<Roll> roll;
    Position retired;
    Session::Turn turn = shared_.With([&](Session& session) {
      roll = session.TakeRoll(index_);
      retired = session.retired();
      return roll || !(HasWindow() || session.IsOverFor(index_))
                 ? Session::Turn()
                 : session.Next(index_, absl::Now());
    });
    if (roll) {
      v1::ConsumeResponse response;
      Encode(*roll, *response.mutable_roll());
      return Frame{response.SerializeAsString()};
    }
    if (auto* order = std::get_if<StepOrder>(&turn)) {
      PlanStep(std::move(*order));
    } else if (auto* planned = std::get_if<PlannedBatch>(&turn)) {
      if (std::optional<Frame> frame = Deliver(std::move(*planned), retired)) return frame;
    } else if (auto* status = std::get_if<absl::Status>(&turn)) {
      end_ = std::move(*status);
    } else if (const auto* epoch_end = std::get_if<Session::EpochEnd>(&turn)) {
      sent_ = epoch_end->record->next();
      if (!options_.sends_epoch_ends) continue;
      v1::ConsumeResponse response;
      Encode(*epoch_end->record->epoch_end, *response.mutable_epoch_end());
      return WithRecord({response.SerializeAsString()}, 0, *epoch_end->record, retired);
    } else {
      is_starved_ = HasWindow();
      break;
    }
  }
  return std::nullopt;
}

Frame BatchSender::WithRecord(Frame frame, size_t output_bytes, const StepRecord& record,
                              Position retired) {
  if (!options_.sends_records) return frame;
  v1::ConsumeResponse response;
  Encode(record, *response.mutable_record());
  if (options_.is_resumable) Encode(retired, *response.mutable_retired());
  frame.header += response.SerializeAsString();
  const size_t bytes = frame.header.size() + frame.metadata.buffer.size() + output_bytes;
  if (options_.is_resumable)
    bytes_in_flight_ += in_flight_.emplace_back(record.position, bytes).second;
  return frame;
}

void BatchSender::PlanStep(StepOrder order) {
  const absl::Time start = absl::Now();
  StepOrder::Result result = std::move(order).Run();
  const absl::Duration time = absl::Now() - start;
  metrics_.NotePadding(result.padded_bytes, result.padding_bytes);
  for (PlannedBatch& planned : result.batches) {
    planned.facts.planning_time = time / result.batches.size();
    result.output_bytes += BytesToWrite(planned, shared_.spec().device, options_.delivery);
  }
  shared_.With([&](Session& session) { session.Complete(std::move(result), absl::Now()); });
}

std::optional<Frame> BatchSender::Deliver(PlannedBatch planned, Position retired) {
  const History::Record record = std::move(planned.record);
  sent_ = record->next();
  const absl::Time start = absl::Now();
  const PlannedBatch::Facts facts = planned.facts;
  const size_t num_samples = planned.batch.num_samples - planned.batch.num_repeats;
  const size_t output_bytes = planned.plan.size_bytes();
  absl::StatusOr<Frame> frame =
      WriteBatch(std::move(planned), shared_.spec().device, options_.delivery);
  if (frame.ok()) {
    metrics_.NoteSent({num_samples, frame->size_bytes(), facts.fill, start - facts.oldest_arrival,
                       facts.planning_time + (absl::Now() - start)});
    return WithRecord(*std::move(frame), output_bytes, *record, retired);
  }
  shared_.With([&](Session& session) { session.Fail(frame.status(), absl::Now()); });
  return std::nullopt;
}

Frame BatchSender::SummaryFrame() {
  v1::ConsumeResponse response;
  Encode(shared_.With(std::mem_fn(&Session::summary)), *response.mutable_summary());
  return {response.SerializeAsString()};
}

}  // namespace batchwire
