// Drives a session through one random schedule.
#pragma once

#include <ranges>

#include "core/wire/progress_codec.h"
#include "tests/server/simulated_consumer.h"
#include "tests/server/simulated_producer.h"

namespace batchwire {

struct Outcome {
  // By consumer.
  std::vector<std::vector<Received>> received;
  // The first error that any consumer got.
  absl::Status end;
  Summary summary;
  size_t num_restarts = 0;
  // The server was lost after a failure or the end of a rank, or before any knew of elastic
  // producers.
  bool may_lose_data = false;
  // Of the first consumer, after all that it has taken.
  Checkpoint state;
};

class Simulation {
 public:
  struct Options {
    // How many times a call or the server is lost.
    uint32_t num_faults = 0;
    std::optional<Checkpoint> resume;
    // It stops when the first consumer has taken this many batches and ends of epochs.
    size_t stop_after = SIZE_MAX;
  };

  Simulation(const Scenario& scenario, Dice dice, const Options& options)
      : options_(options),
        world_{scenario, dice, options.num_faults > 0, options.resume.has_value()},
        spec_(scenario.spec),
        read_ahead_bytes_(world_.dice.OneIn(4) ? 0 : SIZE_MAX),
        ranks_wait_for_each_other_(world_.dice.OneIn(2)) {
    StartServer(false);
    for (uint32_t i = 0; i < scenario.lengths.size(); ++i) producers_.emplace_back(world_, i);
    for (uint32_t i = 0; i < spec_.world_size * spec_.replicas; ++i)
      consumers_.emplace_back(world_, i);
    while (slowness_.size() < producers_.size() + consumers_.size())
      slowness_.push_back(world_.dice.OneIn(3) ? 12 : 1);
  }

  Outcome Run() {
    const uint32_t fault_interval = 4U << world_.dice.Between(0, 6);
    for (uint32_t faults_left = options_.num_faults; !IsOver();) {
      if (testing::Test::HasFailure()) return {};
      if (faults_left > 0 && world_.dice.OneIn(fault_interval)) {
        --faults_left;
        Fault();
      }
      Session& session = *world_.session;
      if (!ActOnce()) {
        if (session.NextDeadline() == absl::InfiniteFuture()) {
          ADD_FAILURE() << "deadlock, waiting for " << session.Status(world_.now).waiting_for;
          return {};
        }
        world_.now = std::max(world_.now, session.NextDeadline());
      }
      if (world_.dice.OneIn(8)) world_.now += absl::Milliseconds(1);
      if (world_.now >= session.NextDeadline()) session.Tick(world_.now);
      EXPECT_LE(session.held_bytes(), spec_.max_buffer_bytes.value_or(SIZE_MAX));
    }
    return Conclude();
  }

 private:
  bool IsStopped() const { return consumers_[0].num_taken() >= options_.stop_after; }
  bool IsOver() const {
    return IsStopped() || std::ranges::all_of(consumers_, [](const auto& each) {
             return each.end() && !each.CanTake();
           });
  }

  void StartServer(bool is_restart) {
    world_.session.reset();
    world_.session =
        Must(Session::Create(spec_, budget_, {absl::Hours(1), read_ahead_bytes_, true}, world_.now,
                             {options_.resume.value_or(Checkpoint()), is_restart}));
    finish_version_.reset();
  }

  void Fault() {
    Dice& dice = world_.dice;
    if (dice.OneIn(4)) return producers_[dice.Between(0, producers_.size() - 1)].LoseCall();
    if (dice.OneIn(3)) return consumers_[dice.Between(0, consumers_.size() - 1)].LoseCall();
    ++outcome_.num_restarts;
    outcome_.may_lose_data |= !world_.session->input_error().ok();
    for (SimulatedProducer& producer : producers_) {
      producer.LoseServer();
    }
    for (SimulatedConsumer& consumer : consumers_) {
      outcome_.may_lose_data |= consumer.has_been_ended();
      consumer.LoseServer();
    }
    outcome_.may_lose_data |=
        !spec_.producers && std::ranges::none_of(consumers_, &SimulatedConsumer::has_roll);
    StartServer(true);
  }

  // As FinishSession does, which is called again if the server is lost meanwhile.
  bool CanFinish() const {
    return !spec_.producers && !is_finished_ &&
           std::ranges::all_of(producers_, &SimulatedProducer::has_finished) &&
           (!finish_version_ || world_.session->IsRollKnown(*finish_version_));
  }
  void Finish() {
    is_finished_ = finish_version_.has_value();
    world_.session->Finish(absl::OkStatus(), world_.now);
    finish_version_ = world_.session->roll_version();
  }

  // Returns false if nobody can.
  bool ActOnce() {
    std::vector<std::pair<uint32_t, std::function<void()>>> actions;
    auto slowness = slowness_.begin();
    for (SimulatedProducer& producer : producers_) {
      if (producer.CanAct()) actions.emplace_back(*slowness, [&] { producer.Act(); });
      ++slowness;
    }
    const size_t least =
        std::ranges::min(consumers_ | std::views::transform(&SimulatedConsumer::num_taken));
    for (SimulatedConsumer& consumer : consumers_) {
      if (consumer.CanBeServed()) actions.emplace_back(*slowness, [&] { consumer.BeServed(); });
      if (consumer.CanReceive()) actions.emplace_back(*slowness, [&] { consumer.Receive(); });
      if (consumer.CanTake() && (!ranks_wait_for_each_other_ || consumer.num_taken() == least ||
                                 !world_.session->input_error().ok()))
        actions.emplace_back(*slowness, [&] { consumer.Take(); });
      ++slowness;
    }
    if (CanFinish()) actions.emplace_back(1, [this] { Finish(); });
    while (!actions.empty()) {
      const auto& [odds, action] = actions[world_.dice.Between(0, actions.size() - 1)];
      if (!world_.dice.OneIn(odds)) continue;
      action();
      return true;
    }
    return false;
  }

  Outcome Conclude() {
    v1::Checkpoint stored;
    Encode(consumers_[0].State(), stored);
    outcome_.state = Must(Decode(stored));
    // Ranks that had everything before the server was lost don't wait for it to catch up.
    outcome_.summary =
        outcome_.num_restarts == 0 ? world_.session->summary() : outcome_.state.summary;
    for (const SimulatedConsumer& consumer : consumers_) {
      outcome_.received.push_back(consumer.received());
      if (IsStopped()) continue;
      outcome_.end.Update(*consumer.end());
      if (outcome_.num_restarts == 0) {
        EXPECT_EQ(consumer.end(), consumers_[0].end());
      }
    }
    if (!IsStopped() && outcome_.num_restarts == 0) {
      EXPECT_EQ(world_.session->held_bytes(), 0);
    }
    return outcome_;
  }

  const Options options_;
  Budget budget_{kGiB};
  World world_;
  const Spec& spec_;
  const size_t read_ahead_bytes_;
  // As ranks that average gradients do.
  const bool ranks_wait_for_each_other_;
  std::deque<SimulatedProducer> producers_;
  std::deque<SimulatedConsumer> consumers_;
  std::vector<uint32_t> slowness_;
  std::optional<uint64_t> finish_version_;
  bool is_finished_ = false;
  Outcome outcome_;
};

}  // namespace batchwire
