#include "server/session/pipeline.h"

#include "server/batching/tail.h"
#include "server/session/replay.h"

namespace batchwire {
namespace {

using Need = Allowance::Need;
using Answer = Allowance::Answer;
using State = Intake::State;

// Released rows are left in their chunks up to this, or the size of the live ones.
constexpr size_t kToleratedDeadBytes = 32 * kMiB;
// Bookkeeping for a step, and roughly for a repeat in each of its fields.
constexpr size_t kEntryBytes = 256;
constexpr size_t kRepeatBytes = 128;

}  // namespace

Pipeline::Pipeline(const Spec& spec, Collator collator, Allowance& allowance,
                   SizeLimits size_limits, bool is_named, Intake::SkipHandler on_skip)
    : spec_(spec),
      collator_(std::move(collator)),
      allowance_(allowance),
      size_limits_(size_limits),
      lengths_(spec, collator_),
      limits_(spec, collator_, lengths_),
      journal_(is_named),
      store_(lengths_.gauges().size()),
      intake_(limits_, lengths_, Schema(collator_, size_limits, allowance.limit()), store_,
              journal_, is_named, std::move(on_skip)),
      outbox_(spec.world_size, spec.replicas) {
  StartBatcher(0);
}

void Pipeline::Begin(History history) {
  const Checkpoint last = history.At(history.end());
  outbox_.Begin(history.base().position, history.base().summary.delivered);
  replay_ = history.Find(history.base().position);
  epoch_ = last.position.epoch;
  num_dropped_ = last.summary.dropped;
  StartBatcher(last.position.index);
  journal_.Begin(std::move(history));
  intake_.Begin(Sieve(journal_.history()), last);
}

void Pipeline::StartBatcher(uint64_t first_step) {
  batcher_.emplace(limits_, allowance_.limit() / 4 / outbox_.num_consumers(), store_,
                   Position{epoch_, first_step});
  ending_ = State::kOpen;
}

bool Pipeline::Awaits(uint32_t producer) const {
  return replay_ ? std::ranges::binary_search(awaited_, producer) : intake_.Awaits(producer);
}

void Pipeline::Advance(size_t reserved_bytes, absl::Time now) {
  Fund(reserved_bytes, now);
  if (is_planning_ || end_) return;
  if ((!has_begun() || replay_) && intake_.end() && !intake_.end()->ok() && !unfunded_)
    return Abort(*intake_.end());
  if (!has_begun()) return;
  if (replay_) {
    FeedReplay();
  } else {
    Feed(now);
  }
  stubborn_bytes_ = std::min(stubborn_bytes_, store_.dead_bytes());
  if (store_.dead_bytes() > std::max(stubborn_bytes_ + kToleratedDeadBytes, store_.bytes() / 2)) {
    Compact(0.5);
    stubborn_bytes_ = store_.dead_bytes();
  }
  // Past this, the samples of a step might leave no room for its outputs.
  while (is_starved_ && outbox_.size() == 0 && store_.bytes() > allowance_.limit() / 2 &&
         MakeRoom(now)) {
  }
  if (ending_ == State::kOver && !batcher_->has_step() && !unfunded_) end_ = intake_.end();
}

void Pipeline::Feed(absl::Time now) {
  while (ending_ == State::kOpen && !batcher_->has_step()) {
    if (Items items = intake_.Take(batcher_->appetite()); !items.empty()) {
      batcher_->Add(std::move(items));
      continue;
    }
    ending_ = intake_.state();
    if (ending_ == State::kOpen) {
      batcher_->Poll(now);
      break;
    }
    if (ending_ == State::kEpochEnded) intake_.NextEpoch();
    EndBatcher();
  }
  is_starved_ = ending_ == State::kOpen && !batcher_->has_step() && !unfunded_;
}

void Pipeline::FeedReplay() {
  awaited_ =
      replay_->epoch_end || redraft_ ? std::vector<uint32_t>() : AwaitedFor(*replay_, intake_);
  is_starved_ = !awaited_.empty() && !unfunded_;
  if (replay_->epoch_end || redraft_ || !awaited_.empty()) return;
  absl::StatusOr<Draft> draft = Redraft(*replay_, spec_, intake_);
  if (!draft.ok()) return Abort(draft.status());
  redraft_ = *std::move(draft);
}

History::Record Pipeline::PopReplay() {
  return std::exchange(replay_, journal_.history().Find(replay_->next()));
}

void Pipeline::EndBatcher() {
  const absl::Status status = batcher_->End();
  num_dropped_ += batcher_->TakeDropped();
  if (status.ok() && ending_ == State::kEpochEnded) return;
  // What cut the epoch short matters more than that its tail is uneven.
  const bool was_cut_short = ending_ == State::kOver && !intake_.end()->ok();
  num_dropped_ += intake_.Discard(was_cut_short ? *intake_.end() : status);
  ending_ = State::kOver;
}

void Pipeline::Compact(double dead_share) {
  if (!is_planning_)
    store_.Compact(dead_share,
                   allowance_.limit() - std::min(allowance_.limit(), outbox_.output_bytes()));
}

bool Pipeline::MakeRoom(absl::Time now) {
  const size_t before = store_.bytes();
  if (store_.dead_bytes() > before / 16) Compact(1.0 / 16);
  if (store_.bytes() < before) return true;
  if (!is_starved_ || replay_ || !batcher_->Relieve()) return false;
  Feed(now);
  return true;
}

absl::Time Pipeline::NextDeadline() const {
  return is_starved_ ? batcher_->NextDeadline() : absl::InfiniteFuture();
}

bool Pipeline::CanExtend() const {
  if (end_ || is_planning_ || unfunded_) return false;
  return replay_ ? replay_->epoch_end || redraft_
                 : batcher_->has_step() || ending_ == State::kEpochEnded;
}

std::optional<StepOrder> Pipeline::Extend() {
  if (replay_ && replay_->epoch_end) {
    unfunded_ = {.record = PopReplay(), .output_bytes = kEntryBytes};
    return std::nullopt;
  }
  if (!replay_ && !batcher_->has_step()) {
    // Dropped samples are needed until then, or a later server would take them for skipped.
    unfunded_ = {.record = journal_.RecordEpochEnd(position(), num_dropped_),
                 .leases = batcher_->TakeTickets(),
                 .output_bytes = kEntryBytes};
    ++epoch_;
    StartBatcher(0);
    return std::nullopt;
  }
  const Draft& draft = replay_ ? *redraft_ : batcher_->front();
  if (draft.filler || spec_.pad_batch) {
    const size_t repeats =
        FilledSize({}, draft.filler ? *draft.filler : draft.batches.front().front(), limits_) *
        spec_.world_size;
    if (repeats * kRepeatBytes > std::max(allowance_.limit(), kMiB)) {
      Abort(allowance_.Exhausted(repeats * kRepeatBytes));
      return std::nullopt;
    }
  }
  is_planning_ = true;
  return StepOrder(draft, position(), limits_, collator_, allowance_.limit());
}

void Pipeline::Complete(StepOrder::Result result) {
  is_planning_ = false;
  if (end_) return;
  if (result.culprit && !replay_) return RejectCulprit(result);
  for (const PlannedBatch& planned : result.batches)
    result.error.Update(size_limits_.CheckBatch(planned.plan.size_bytes()));
  if (!result.error.ok()) return Abort(result.error);

  Outbox::Entry& entry = unfunded_.emplace(Outbox::Entry{.batches = std::move(result.batches)});
  entry.output_bytes = kEntryBytes + result.output_bytes * spec_.replicas;
  padded_bytes_ += result.padded_bytes;
  padding_bytes_ += result.padding_bytes;
  const Position step = position();
  const Draft draft = replay_ ? *std::exchange(redraft_, std::nullopt) : batcher_->Pop();
  if (replay_) {
    entry.record = PopReplay();
  } else {
    StepRecord record = Describe(draft, step, std::move(result.ids), limits_);
    if (spec_.on_invalid == OnInvalid::kSkip) record.schema = intake_.schema().model();
    entry.record = journal_.RecordStep(std::move(record));
  }
  entry.num_samples = draft.num_samples();
  if (draft.filler) entry.leases.push_back(draft.filler->held->lease());
  for (const Items& batch : draft.batches) {
    ForEachStretch(batch, [&](HeldChunk& held, size_t begin, size_t end) {
      if (entry.leases.empty() || entry.leases.back() != held.lease())
        entry.leases.push_back(held.lease());
      store_.Release(held, begin, end);
    });
  }
}

void Pipeline::RejectCulprit(const StepOrder::Result& result) {
  const Item item = batcher_->front().batches[result.culprit->first][result.culprit->second];
  const bool is_skipped = intake_.Reject(
      item.held->producer, {item.sequence(), 1, std::string(result.error.message()), epoch_},
      spec_.on_invalid == OnInvalid::kSkip);
  batcher_->Remove(item.ordinal, !is_skipped);
  if (!is_skipped) {
    num_dropped_ += intake_.Discard(*intake_.end());
    ending_ = State::kOver;
  }
  if (ending_ != State::kOpen) EndBatcher();
}

void Pipeline::Fund(size_t reserved_bytes, absl::Time now) {
  if (!unfunded_) return;
  const Need need = outbox_.size() >= kStepsNeededAhead        ? Need::kPrefetch
                    : outbox_.size() > 0 || reserved_bytes > 0 ? Need::kSoon
                                                               : Need::kNow;
  const auto total = [&] { return held_bytes() + reserved_bytes + unfunded_->output_bytes; };
  Answer answer = allowance_.Request(total(), need, now);
  if (answer == Answer::kNever && MakeRoom(now)) answer = allowance_.Request(total(), need, now);
  if (answer == Answer::kNever) return Abort(allowance_.Exhausted(total()));
  if (answer == Answer::kGranted) outbox_.Push(*std::exchange(unfunded_, std::nullopt));
}

void Pipeline::Abort(absl::Status status) {
  num_dropped_ += store_.num_samples() + (unfunded_ ? unfunded_->num_samples : 0);
  intake_.Discard(status);
  unfunded_.reset();
  replay_ = nullptr;
  redraft_.reset();
  StartBatcher(0);
  store_.Clear();
  is_starved_ = false;
  end_ = std::move(status);
}

}  // namespace batchwire
