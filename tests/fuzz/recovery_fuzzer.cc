// A session that is recreated from whatever a rank claims to remember. It may fail, but must not
// crash, hang, or give a batch that lacks the samples that it names.
//
// An input is a byte that chooses the spec, and then a Join.

#include "core/execute/cpu.h"
#include "core/wire/progress_codec.h"
#include "server/session/session.h"
#include "tests/fuzz/mutator.h"

namespace batchwire::fuzz {
namespace {

constexpr uint64_t kMostRemembered = 100'000;
constexpr size_t kSamples = 12;
constexpr absl::Time kNow = absl::UnixEpoch();

Spec SpecOf(char choices) {
  Spec spec{.strategy = {Pad{}}, .batch_size = 2};
  spec.producers = (choices & 1) != 0 ? std::optional(2U) : std::nullopt;
  spec.world_size = (choices & 2) != 0 ? 2 : 1;
  if ((choices & 4) != 0) spec.on_invalid = OnInvalid::kSkip;
  if ((choices & 8) != 0) spec.tail = Tail::kFill;
  if ((choices & 16) != 0) {
    spec.strategy = {Pad{.size = Pad::kBucket}};
    spec.buckets = {1, 4};
  }
  return spec;
}

// Each is a vector that holds its sequence.
Chunk Samples() {
  const Path path = {"x"};
  const int64_t length = 1;
  ChunkBuilder builder;
  for (int64_t value = 0; std::cmp_less(value, kSamples); ++value) {
    const TensorView tensor{
        DType::kInt64, {&length, 1}, reinterpret_cast<const std::byte*>(&value)};
    RequireOk(builder.Add({{&path, tensor}}), "a sample is valid");
  }
  return builder.Finish();
}

void Produce(Session& session, uint32_t index, const Recollection& recollection) {
  if (session.IsDismissed(index)) return;
  const Applicant applicant{
      .index = index, .instance = 10 + index, .is_resumable = true, .is_lasting = true};
  const absl::StatusOr<Session::Place> place = session.JoinProducer(applicant, kNow, recollection);
  if (!place.ok()) return;
  for (uint64_t epoch = 0; epoch < 2; ++epoch) {
    if (!session.Add(place->index, {epoch, 0}, kSamples, Samples(), kNow).ok() ||
        !session.EndEpoch(place->index, {epoch, kSamples}, kNow).ok())
      return;
  }
  session.FinishProducer(place->index, {2, 0}, kNow).IgnoreError();
}

void CheckBatch(PlannedBatch& planned) {
  const std::vector<Output> outputs = RequireOk(Execute(planned.plan), "a plan runs");
  const TensorView rows = outputs.front().tensor();
  for (size_t row = 0; row < planned.batch.num_samples; ++row) {
    const int64_t first = reinterpret_cast<const int64_t*>(rows.data)[row * rows.shape[1]];
    Require(std::cmp_equal(first, planned.batch.sample_ids.SequenceAt(row)),
            "a row is the sample that its id names");
  }
}

// Returns whether it got anything.
bool Consume(Session& session, uint32_t rank) {
  session.TakeRoll(rank);
  Session::Turn turn = session.Next(rank, kNow);
  if (auto* order = std::get_if<StepOrder>(&turn)) {
    StepOrder::Result result = std::move(*order).Run();
    for (const PlannedBatch& planned : result.batches)
      result.output_bytes += planned.plan.size_bytes();
    session.Complete(std::move(result), kNow);
    return true;
  }
  if (auto* planned = std::get_if<PlannedBatch>(&turn)) CheckBatch(*planned);
  session.Acknowledge(rank, {UINT64_MAX, 0}, kNow);
  return std::holds_alternative<PlannedBatch>(turn) ||
         std::holds_alternative<Session::EpochEnd>(turn);
}

}  // namespace

void TestInput(absl::string_view input) {
  v1::Join join;
  if (input.empty() || !join.ParseFromString(std::string(input.substr(1)))) return;
  Explain([&] { return join.ShortDebugString(); });
  const absl::StatusOr<Checkpoint> origin = Decode(join.origin().resume());
  const absl::StatusOr<Recollection> claimed = Decode(join.recollection(), kMostRemembered);
  if (!origin.ok() || !claimed.ok()) return;
  Budget budget(16 * kMiB);
  const Spec spec = SpecOf(input[0]);
  const auto session = Session::Create(spec, budget, {.is_named = true}, kNow, {*origin, true});
  if (!session.ok()) return;

  const bool producers_come_first = (input[0] & 32) != 0;
  for (uint32_t index = 0; index < 2 && producers_come_first; ++index)
    Produce(**session, index, *claimed);
  for (uint32_t rank = 0; rank < spec.world_size; ++rank) {
    // The second rank lacks all of the first's records.
    Recollection own = *claimed;
    if (rank > 0) own.history = History(own.history.base());
    const Applicant applicant{
        .index = rank, .instance = 1 + rank, .is_resumable = true, .is_lasting = true};
    RequireOk((*session)->JoinConsumer(applicant, kNow, own), "a rank comes back");
  }
  for (uint32_t index = 0; index < 2 && !producers_come_first; ++index)
    Produce(**session, index, *claimed);
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (uint32_t rank = 0; rank < spec.world_size; ++rank) has_moved |= Consume(**session, rank);
  }
  (*session)->Status(kNow + absl::Hours(1));
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (char choices = 0; choices < 64; ++choices) {
    const Spec spec = SpecOf(choices);
    History history(Checkpoint{.num_producers = spec.producers.value_or(0)});
    for (uint64_t step = 0; step < 2; ++step) {
      StepRecord record{.position = {0, step}, .bucket = spec.buckets ? 1 : 0};
      for (uint32_t rank = 0; rank < spec.world_size; ++rank) {
        record.ids.Append({rank, 3 * step, 2});
        record.batch_sizes.push_back(2);
      }
      history.Add(std::make_shared<const StepRecord>(std::move(record)));
    }
    v1::Join join;
    Encode(Recollection{.history = history, .roll = Roll{2, {{0, 10}, {1, 11}}, 2}},
           *join.mutable_recollection());
    seeds.push_back(choices + Canonical(join));
  }
  return seeds;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  const size_t mutated =
      size > 0 && random() % 4 != 0 ? MutateAs<v1::Join>(data, size, max_size, random) : 0;
  return mutated > 0 ? mutated : LLVMFuzzerMutate(data, size, max_size);
}

}  // namespace batchwire::fuzz
