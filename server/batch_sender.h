#pragma once

#include <deque>
#include <optional>

#include "core/wire/frame.h"
#include "server/delivery.h"
#include "server/metrics.h"
#include "server/shared_session.h"

namespace batchwire {

// Plans, writes and frames one consumer's batches, outside the session's lock.
class BatchSender {
 public:
  struct Options {
    // If not, whatever was returned counts as acknowledged when Next is called again.
    bool is_resumable = false;
    bool sends_epoch_ends = true;
    bool sends_records = false;
    Delivery delivery = Delivery::kWhole;
  };

  // The consumer has joined, and has acknowledged what is before `acknowledged`. It leaves when
  // this is destroyed.
  BatchSender(SharedSession& shared, Metrics& metrics, const Session::Place& place,
              Position acknowledged, Options options);
  BatchSender(const BatchSender&) = delete;
  BatchSender& operator=(const BatchSender&) = delete;
  ~BatchSender();

  // The next batch, end of an epoch or roll, as a ConsumeResponse, if there is one yet.
  std::optional<Frame> Next();
  // Set when there will be no more.
  const std::optional<absl::Status>& end() const { return end_; }
  Frame SummaryFrame();
  // Whether the consumer could take a batch, and the session had none.
  bool is_starved() const { return is_starved_; }

  void Acknowledge(Position position);
  void AcknowledgeRoll(uint64_t version);
  // Says that the consumer leaves on purpose.
  void Dismiss() { is_dismissed_ = true; }

 private:
  void PlanStep(StepOrder order);
  std::optional<Frame> Deliver(PlannedBatch planned, Position retired);
  // `output_bytes` is what the consumer has to hold.
  Frame WithRecord(Frame frame, size_t output_bytes, const StepRecord& record, Position retired);
  bool HasWindow() const;

  SharedSession& shared_;
  Metrics& metrics_;
  const uint32_t index_;
  const Options options_;
  Position acknowledged_;
  // After all that was returned.
  Position sent_;
  // After what the consumer had when it joined.
  const Position joined_;
  // For a resumable one: each frame that it hasn't acknowledged, with its size.
  std::deque<std::pair<Position, size_t>> in_flight_;
  size_t bytes_in_flight_ = 0;
  std::optional<absl::Status> end_;
  bool is_dismissed_ = false;
  bool is_starved_ = false;
};

}  // namespace batchwire
