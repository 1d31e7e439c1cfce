// What must hold for every spec under every schedule.

#include "tests/server/simulation.h"

#include <map>
#include <set>

namespace batchwire {
namespace {

#ifdef NDEBUG
constexpr int kScenarios = 1500;
#else
constexpr int kScenarios = 100;  // Sanitizers make each some 70 times slower.
#endif
constexpr int kSchedules = 3;

bool Mentions(const absl::Status& status, absl::string_view text) {
  return status.message().find(text) != absl::string_view::npos;
}

// A session may fail only for a cause that its scenario has.
void CheckEnd(const Scenario& scenario, const Outcome& outcome) {
  const absl::Status& end = outcome.end;
  const Spec& spec = scenario.spec;
  if (end.ok() || (absl::IsDataLoss(end) && outcome.may_lose_data)) return;
  const bool is_allowed =
      absl::IsResourceExhausted(end) ? scenario.is_cramped && Mentions(end, "max_buffer_bytes")
      : Mentions(end, "set tail")
          ? spec.tail == Tail::kKeep && spec.world_size * spec.steps_multiple_of > 1
      : Mentions(end, "set oversize")
          ? spec.oversize == Oversize::kError
          : absl::IsInvalidArgument(end) && spec.on_invalid == OnInvalid::kError &&
                scenario.has_bad_samples;
  EXPECT_TRUE(is_allowed) << end;
}

void CheckLimits(const Scenario& scenario, const Received& batch) {
  const Spec& spec = scenario.spec;
  const auto is_oversize = [&](int64_t value) {
    return scenario.IsOversize(scenario.LengthOf(value));
  };
  if (std::ranges::any_of(batch.values, is_oversize)) {
    EXPECT_EQ(spec.oversize, Oversize::kAlone);
    EXPECT_EQ(batch.values.size(), 1);
    return;
  }
  const size_t size = scenario.pack() != nullptr ? batch.shape[0] : batch.values.size();
  EXPECT_LE(size, spec.batch_size.value_or(SIZE_MAX));
  EXPECT_LE(batch.bytes, spec.max_bytes.value_or(SIZE_MAX));
  EXPECT_LE(NumElements(batch.shape), spec.max_tokens.value_or(INT64_MAX));
  if (spec.pad_batch && !spec.max_tokens && !spec.max_bytes) {
    EXPECT_EQ(size, spec.batch_size);
  }
  if (!spec.pad_batch && spec.tail != Tail::kFill) {
    EXPECT_EQ(batch.num_repeats, 0);
  }
}

void CheckSteps(const Scenario& scenario, const Outcome& outcome, Position next = {}) {
  const Spec& spec = scenario.spec;
  for (const std::vector<Received>& own : outcome.received)
    ASSERT_EQ(own.size(), outcome.received[0].size());
  for (size_t i = 0; i < outcome.received[0].size(); ++i) {
    const Received& first = outcome.received[0][i];
    size_t num_samples = 0;
    std::set<int64_t> extents;
    for (size_t consumer = 0; consumer < outcome.received.size(); ++consumer) {
      const Received& batch = outcome.received[consumer][i];
      EXPECT_EQ(batch, outcome.received[consumer - consumer % spec.replicas][i]);
      ASSERT_EQ(batch.position, first.position);
      if (batch.values.empty()) continue;
      CheckLimits(scenario, batch);
      EXPECT_EQ(batch.global_num_samples, first.global_num_samples);
      num_samples += batch.values.size() - batch.num_repeats;
      if (batch.shape.back() < Scenario::kOversize) extents.insert(batch.shape.back());
    }
    EXPECT_EQ(num_samples, first.global_num_samples * spec.replicas);
    if (PadsToBucket(spec.strategy)) {
      EXPECT_LE(extents.size(), 1);
    }
    if (first.values.empty()) {
      EXPECT_EQ(next.index % spec.steps_multiple_of, 0);
      next = {next.epoch + 1, 0};
    } else {
      EXPECT_EQ(first.position, next);
      ++next.index;
    }
  }
}

// Adds the samples of the first `count` steps and ends of epochs, each of which must be new.
void AddArrived(const Spec& spec, const Outcome& outcome, size_t count,
                std::set<int64_t>& arrived) {
  for (size_t consumer = 0; consumer < outcome.received.size(); consumer += spec.replicas) {
    for (const Received& batch :
         absl::MakeConstSpan(outcome.received[consumer]).subspan(0, count)) {
      for (size_t row = 0; row + batch.num_repeats < batch.values.size(); ++row)
        EXPECT_TRUE(arrived.insert(batch.values[row]).second) << batch.values[row];
    }
  }
}

// Each sample arrives once, or is counted. `arrived` came before the session was resumed.
void CheckSamples(const Scenario& scenario, const Outcome& outcome,
                  std::set<int64_t> arrived = {}) {
  const Spec& spec = scenario.spec;
  AddArrived(spec, outcome, SIZE_MAX, arrived);
  if (outcome.end.ok() || outcome.num_restarts == 0) {
    EXPECT_EQ(arrived.size(), outcome.summary.delivered);
  }
  if (!outcome.end.ok()) return;

  size_t num_sent = 0;
  size_t num_unfit = 0;
  for (const auto& epochs : scenario.lengths) {
    for (const std::vector<int64_t>& lengths : epochs) {
      num_sent += lengths.size();
      for (const int64_t length : lengths)
        num_unfit +=
            length == kBad || (scenario.IsOversize(length) && spec.oversize != Oversize::kAlone)
                ? 1
                : 0;
    }
  }
  EXPECT_EQ(outcome.summary.skipped, num_unfit);
  EXPECT_EQ(arrived.size() + outcome.summary.dropped, num_sent - num_unfit);
  if (spec.tail != Tail::kDrop) {
    EXPECT_EQ(outcome.summary.dropped, 0);
  }
}

// With no policy that reorders, each producer's samples come in order.
void CheckOrder(const Scenario& scenario, const Outcome& outcome) {
  const Spec& spec = scenario.spec;
  if (spec.buckets || spec.shuffle_buffer > 0 || scenario.pack() != nullptr ||
      spec.world_size * spec.steps_multiple_of > 1)
    return;
  std::map<int64_t, int64_t> last;
  for (const Received& batch : outcome.received[0]) {
    for (size_t row = 0; row + batch.num_repeats < batch.values.size(); ++row)
      EXPECT_LE(std::exchange(last[batch.values[row] / 10'000], batch.values[row]),
                batch.values[row]);
  }
}

// Where only batch_size limits a batch, an epoch can be kept if and only if arithmetic allows.
void CheckTailWasImpossible(const Scenario& scenario, const Outcome& outcome) {
  const Spec& spec = scenario.spec;
  if (!Mentions(outcome.end, "set tail") || scenario.is_cramped ||
      spec.max_wait != absl::InfiniteDuration() || scenario.IsOversize(Scenario::kOversize) ||
      scenario.has_bad_samples)
    return;
  const size_t epoch = std::ranges::count_if(
      outcome.received[0], [](const Received& each) { return each.values.empty(); });
  size_t count = 0;
  for (const auto& epochs : scenario.lengths)
    count += epoch < epochs.size() ? epochs[epoch].size() : 0;
  const size_t round = size_t{spec.world_size} * spec.steps_multiple_of;
  EXPECT_TRUE(count < round || (spec.batch_size == 1 && count % round != 0)) << count << " samples";
}

std::string KindOf(const absl::Status& end) {
  return end.ok()                         ? "clean"
         : absl::IsResourceExhausted(end) ? "memory"
         : absl::IsDataLoss(end)          ? "data loss"
         : Mentions(end, "set tail")      ? "tail"
                                          : "sample";
}

void CheckMostWereClean(const std::map<std::string, int>& ends) {
  int total = 0;
  for (const auto& [end, count] : ends) {
    std::cout << end << ": " << count << '\n';
    total += count;
  }
  EXPECT_GT(ends.contains("clean") ? ends.at("clean") : 0, total * 2 / 3);
}

TEST(SimulationTest, PromisesHoldForEverySpecAndSchedule) {
  std::map<std::string, int> ends;
  for (int seed = 0; seed < kScenarios && !HasFailure(); ++seed) {
    const Scenario scenario((Dice(seed)));
    std::optional<Outcome> reference;
    for (int schedule = 0; schedule < kSchedules && !HasFailure(); ++schedule) {
      SCOPED_TRACE(testing::Message() << "scenario " << seed << ", schedule " << schedule);
      const Outcome outcome =
          Simulation(scenario, Dice(kScenarios + seed * kSchedules + schedule), {}).Run();
      if (HasFailure()) return;
      CheckEnd(scenario, outcome);
      CheckSteps(scenario, outcome);
      CheckSamples(scenario, outcome);
      CheckOrder(scenario, outcome);
      CheckTailWasImpossible(scenario, outcome);
      ++ends[KindOf(outcome.end)];
      if (scenario.spec.order != Order::kDeterministic || !outcome.end.ok()) continue;
      if (reference) {
        EXPECT_TRUE(outcome.received == reference->received);
      }
      reference = outcome;
    }
  }
  CheckMostWereClean(ends);
}

TEST(SimulationTest, LostCallsAndServersLoseAndRepeatNothing) {
  std::map<std::string, int> ends;
  for (int seed = 0; seed < 2 * kScenarios && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "scenario " << seed);
    const Scenario scenario((Dice(seed)));
    const Outcome outcome = Simulation(scenario, Dice(~seed), {.num_faults = 1U + seed % 6}).Run();
    if (HasFailure()) return;
    CheckEnd(scenario, outcome);
    CheckSamples(scenario, outcome);
    if (outcome.end.ok()) CheckSteps(scenario, outcome);
    ++ends[KindOf(outcome.end)];
  }
  CheckMostWereClean(ends);
}

TEST(SimulationTest, ResumingAtAnyWorldSizeGivesExactlyTheUntrainedSamples) {
  std::map<std::string, int> ends;
  for (int seed = 0; seed < kScenarios && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "scenario " << seed);
    Scenario scenario((Dice(seed)));
    if (!scenario.spec.producers) continue;
    // With the same dice, a run that is stopped is the start of a whole one.
    const Outcome whole = Simulation(scenario, Dice(~seed), {}).Run();
    if (!whole.end.ok() || whole.received[0].empty()) continue;
    Dice dice(seed + 1);
    const size_t count = dice.Between(1, whole.received[0].size());
    const Checkpoint state = Simulation(scenario, Dice(~seed), {.stop_after = count}).Run().state;
    std::set<int64_t> trained;
    AddArrived(scenario.spec, whole, count, trained);

    scenario.spec.world_size = dice.Between(1, scenario.is_cramped ? scenario.spec.world_size : 4);
    if (!Validate(scenario.spec).ok()) continue;
    const Outcome rest =
        Simulation(scenario, dice, {.num_faults = dice.Between(0, 2), .resume = state}).Run();
    if (HasFailure()) return;
    // More ranks may have too few samples for the rest of a round.
    if (state.position.index % scenario.spec.steps_multiple_of == 0 ||
        !Mentions(rest.end, "set tail"))
      CheckEnd(scenario, rest);
    CheckSamples(scenario, rest, trained);
    if (rest.end.ok()) CheckSteps(scenario, rest, state.position);
    ++ends[KindOf(rest.end)];
  }
  CheckMostWereClean(ends);
}

}  // namespace
}  // namespace batchwire
