#pragma once

#include "core/execute/cpu.h"
#include "core/undo/undo.h"
#include "tests/server/world.h"

namespace batchwire {

// A batch, or with no values the end of an epoch.
struct Received {
  bool operator==(const Received&) const = default;

  Position position;
  // Each sample's number, with the repeats last.
  std::vector<int64_t> values;
  size_t num_repeats = 0;
  size_t global_num_samples = 0;
  Shape shape;
  size_t bytes = 0;
};

class SimulatedConsumer {
 public:
  SimulatedConsumer(World& world, uint32_t number) : world_(world), number_(number) {}

  const std::vector<Received>& received() const { return received_; }
  size_t num_taken() const { return num_taken_; }
  const std::optional<absl::Status>& end() const { return end_; }
  // By the session, though it may not know yet.
  bool has_been_ended() const { return has_left_ || end_; }
  bool has_roll() const { return memory_ && memory_->roll; }
  Checkpoint State() const { return memory_ ? memory_->history.At(taken_) : Checkpoint(); }

  // The server's side of its call.
  bool CanBeServed() const {
    const size_t prefetched = received_.size() - num_taken_ + on_the_way_.size();
    return !end_ && !has_left_ && !is_asleep_ &&
           (prefetched < 6 || order_ || !has_joined_ || has_news_);
  }
  void BeServed() {
    if (!has_joined_) return Join();
    Session& session = *world_.session;
    if (order_) return Plan();
    has_news_ = false;
    if (const std::optional<Roll> roll = session.TakeRoll(number_)) {
      on_the_way_.emplace_back([this, roll] {
        memory_->roll = roll;
        if (!has_left_) world_.session->AcknowledgeRoll(number_, roll->version);
      });
      return;
    }
    const Position retired = session.retired();
    Session::Turn turn = session.Next(number_, world_.now);
    is_asleep_ = std::holds_alternative<std::monostate>(turn);
    if (auto* order = std::get_if<StepOrder>(&turn)) order_.emplace(std::move(*order));
    if (auto* planned = std::get_if<PlannedBatch>(&turn)) {
      const History::Record record = planned->record;
      Post(Open(std::move(*planned)), record, retired);
    }
    if (auto* epoch_end = std::get_if<Session::EpochEnd>(&turn))
      Post({{epoch_end->record->position.epoch, UINT32_MAX}}, epoch_end->record, retired);
    if (auto* status = std::get_if<absl::Status>(&turn)) {
      on_the_way_.emplace_back([this, status = *status] { end_ = status; });
      has_left_ = true;
      session.LeaveConsumer(number_, false, world_.now);
    }
  }

  bool CanReceive() const { return !on_the_way_.empty(); }
  void Receive() {
    on_the_way_.front()();
    on_the_way_.pop_front();
  }

  // Hands a batch to its caller.
  bool CanTake() const { return num_taken_ < received_.size(); }
  void Take() {
    const Received& batch = received_[num_taken_++];
    const auto [epoch, step] = batch.position;
    taken_ = batch.values.empty() ? Position{epoch + 1, 0} : Position{epoch, step + 1};
    if (has_joined_ && !has_left_) world_.session->Acknowledge(number_, taken_, world_.now);
  }

  void LoseCall() {
    if (order_) Plan();
    if (has_joined_ && !has_left_) world_.session->LeaveConsumer(number_, false, world_.now);
    LoseServer();
  }
  void LoseServer() {
    order_.reset();
    on_the_way_.clear();
    has_joined_ = has_left_ = is_asleep_ = false;
  }

 private:
  void Join() {
    const uint32_t replicas = world_.scenario.spec.replicas;
    if (memory_) memory_->acknowledged = taken_;
    const Session::Place place = Must(
        world_.session->JoinConsumer({.index = number_ / replicas,
                                      .replica = number_ % replicas,
                                      .instance = 200 + number_,
                                      .is_resumable = world_.is_lasting || world_.dice.OneIn(2),
                                      .wake =
                                          [this] {
                                            has_news_ = true;
                                            is_asleep_ = false;
                                          },
                                      .is_lasting = world_.is_lasting},
                                     world_.now, memory_));
    has_joined_ = has_news_ = true;
    if (memory_) return;
    on_the_way_.emplace_back([this, place] {
      memory_ = {.history = History(*place.checkpoint)};
      taken_ = place.position;
    });
  }

  void Plan() {
    StepOrder::Result result = (*std::exchange(order_, {})).Run();
    for (const PlannedBatch& planned : result.batches)
      result.output_bytes += planned.plan.size_bytes();
    world_.session->Complete(std::move(result), world_.now);
  }

  void Post(const Received& batch, const History::Record& record, Position retired) {
    on_the_way_.emplace_back([=, this] {
      ASSERT_EQ(record->position, memory_->history.end());
      received_.push_back(batch);
      memory_->history.Add(record);
      memory_->retired = std::max(memory_->retired, retired);
      memory_->history.Trim(std::min(retired, taken_));
    });
  }

  // Writes the batch, and checks that it holds the very samples that its ids name.
  Received Open(PlannedBatch planned) const {
    Batch& batch = planned.batch;
    Received received{{batch.epoch, batch.step},  {}, batch.num_repeats,
                      batch.global_num_samples(), {}, planned.plan.size_bytes()};
    batch.outputs = Must(Execute(planned.plan));
    const ShapeView shape = batch.outputs.front().tensor().shape;
    received.shape.assign(shape.begin(), shape.end());
    const Chunk samples = Must(Unbatch(batch));
    for (const SampleRange& range : batch.sample_ids.ranges()) {
      for (uint64_t index = range.first_sequence; index < SpanOf(range).end; ++index) {
        const int64_t value =
            Scenario::ValueOf(world_.numbers.at(range.producer), {batch.epoch, index});
        EXPECT_EQ(ValuesOf(samples.columns.front()[received.values.size()]),
                  std::vector(world_.scenario.LengthOf(value), value));
        received.values.push_back(value);
      }
    }
    return received;
  }

  World& world_;
  const uint32_t number_;
  std::optional<Recollection> memory_;
  std::vector<Received> received_;
  size_t num_taken_ = 0;
  Position taken_;
  std::optional<absl::Status> end_;

  // Of its call.
  std::optional<StepOrder> order_;
  std::deque<std::function<void()>> on_the_way_;
  bool has_joined_ = false;
  bool has_left_ = false;
  bool is_asleep_ = false;
  bool has_news_ = false;
};

}  // namespace batchwire
