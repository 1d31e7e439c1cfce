#include "server/session/intake.h"

#include "absl/strings/str_cat.h"

namespace batchwire {
namespace {

// Bounds the work that is wasted after each oversize sample.
constexpr size_t kScannedTogether = 1024;

}  // namespace

Intake::Intake(const Limits& limits, Lengths& lengths, Schema schema, Store& store,
               Journal& journal, bool names_producers, SkipHandler on_skip)
    : limits_(limits),
      spec_(limits.spec()),
      lengths_(lengths),
      schema_(std::move(schema)),
      store_(store),
      journal_(journal),
      names_producers_(names_producers),
      on_skip_(std::move(on_skip)) {
  while (next_index_ < spec_.producers.value_or(0)) lanes_[next_index_++];
}

uint32_t Intake::AddProducer() {
  // It joins the producer that is furthest behind.
  uint64_t epoch = std::max(epoch_, num_epochs_ended_);
  for (const auto& [index, lane] : lanes_) {
    if (!lane.is_finished) epoch = std::min(epoch, lane.next.epoch);
  }
  lanes_[next_index_].next.epoch = epoch;
  return next_index_++;
}

void Intake::Add(uint32_t producer, Position first, Chunk chunk, absl::Time now) {
  Lane& lane = lanes_.at(producer);
  const size_t count = chunk.num_samples;
  if (Position{first.epoch, first.index + count} <= lane.next) return;
  const size_t num_resent = lane.next.index - first.index;
  lane.next.index = first.index + count;
  num_received_ += count - num_resent;
  num_epochs_begun_ = std::max(num_epochs_begun_, first.epoch + 1);

  Ticket ticket = journal_.custody().Issue(producer, first, store_.CostOf(chunk));
  HeldChunk& held = store_.Add(std::move(chunk), std::move(ticket));
  held.producer = producer;
  held.first = first;
  held.arrival = now;
  WhenBegun([this, &held, num_resent] { Sift(held, num_resent); });
}

void Intake::Sift(HeldChunk& held, size_t begin) {
  const uint64_t first = held.first.index;
  const size_t count = held.num_rows();
  const SequenceSet::Spans wanted =
      sieve_->Wanted(held.producer, held.first.epoch, {first + begin, first + count});
  // Unwanted rows go first, as releasing the last row destroys the chunk.
  size_t row = 0;
  for (const SequenceSet::Span span : wanted) {
    if (first + row < span.begin) store_.Release(held, row, span.begin - first);
    row = span.end - first;
  }
  Lane& lane = lanes_.at(held.producer);
  if (row < count) store_.Release(held, row, count);

  for (const SequenceSet::Span span : wanted) {
    const Stretch rows{&held, span.begin - first, span.end - first};
    if (end_ && !end_->ok()) {
      store_.Release(held, rows.begin, rows.end);
    } else if (takes_turns() && spec_.on_invalid == OnInvalid::kSkip && !schema_.has_model()) {
      // Which samples are skipped depends on the first good one, which must then not depend on
      // timing.
      lane.unchecked.push_back(rows);
      ++num_unchecked_;
    } else {
      CheckArrivals();
      Check(lane, rows);
    }
  }
}

void Intake::AddInvalid(uint32_t producer, Position first, size_t count,
                        const absl::Status& reason) {
  Lane& lane = lanes_.at(producer);
  if (Position{first.epoch, first.index + count} <= lane.next) return;
  const SequenceSet::Span fresh{std::exchange(lane.next.index, first.index + count),
                                lane.next.index};
  num_received_ += fresh.end - fresh.begin;
  if (!absl::IsInvalidArgument(reason)) return End(reason);
  WhenBegun([=, this, ticket = journal_.custody().Issue(producer, first, kKiB)] {
    for (const auto [begin, end] : sieve_->Wanted(producer, first.epoch, fresh))
      Reject(producer, {begin, end - begin, std::string(reason.message()), first.epoch},
             spec_.on_invalid == OnInvalid::kSkip);
  });
}

void Intake::EndEpoch(uint32_t producer) {
  Position& next = lanes_.at(producer).next;
  next = {next.epoch + 1, 0};
  num_epochs_ended_ = std::max(num_epochs_ended_, next.epoch);
}

void Intake::Finish(uint32_t producer) {
  lanes_.at(producer).is_finished = true;
  if (sieve_ && spec_.producers &&
      std::ranges::all_of(lanes_, [](const auto& entry) { return entry.second.is_finished; }))
    End(absl::OkStatus());
}

void Intake::End(absl::Status status) {
  if (!end_ || (end_->ok() && !status.ok())) end_ = std::move(status);
}

bool Intake::Reject(uint32_t producer, InvalidSample sample, bool may_skip) {
  if (may_skip) {
    journal_.NoteSkipped(sample.epoch, {producer, sample.sequence, sample.count});
    on_skip_(producer, std::move(sample));
  } else {
    End(absl::InvalidArgumentError(absl::StrCat(
        names_producers_ ? absl::StrCat("producer ", producer, ", epoch ", sample.epoch, ", ") : "",
        sample.reason)));
  }
  return may_skip;
}

bool Intake::Reject(const HeldChunk& held, size_t row, const absl::Status& error, bool may_skip) {
  // Memory that runs out is no sample's fault.
  if (absl::IsInvalidArgument(error))
    return Reject(held.producer,
                  {held.first.index + row, 1, std::string(error.message()), held.first.epoch},
                  may_skip);
  End(error);
  return false;
}

size_t Intake::Discard(absl::Status status) {
  end_ = std::move(status);
  const size_t before = store_.num_samples();
  for (auto& [index, lane] : lanes_) {
    for (const Stretch& rows : std::exchange(lane.unchecked, {}))
      store_.Release(*rows.held, rows.begin, rows.end);
    for (const Stretch& rows : std::exchange(lane.accepted, {}))
      store_.Release(*rows.held, rows.begin, rows.end);
  }
  postponed_.clear();
  num_unchecked_ = 0;
  num_epochs_ended_ = 0;
  return before - store_.num_samples();
}

void Intake::CheckArrivals() {
  if (num_unchecked_ == 0) return;
  const auto check_next = [&](Lane& lane) {
    --num_unchecked_;
    Check(lane, lane.unchecked.front());
    lane.unchecked.pop_front();
  };
  for (auto& [index, lane] : lanes_) {
    while (!schema_.has_model() && !lane.unchecked.empty() &&
           lane.unchecked.front().held->first.epoch == epoch_)
      check_next(lane);
    if (schema_.has_model() || (takes_turns() && !HasEnded(lane))) break;
  }
  for (auto& [index, lane] : lanes_) {
    while (schema_.has_model() && !lane.unchecked.empty()) check_next(lane);
  }
}

void Intake::Check(Lane& lane, Stretch rows) {
  HeldChunk& held = *rows.held;
  std::vector<Stretch> refused;
  const auto has_failed = [&, had_failed = end_ && !end_->ok()] {
    return !had_failed && end_ && !end_->ok();
  };
  while (rows.begin < rows.end && !has_failed()) {
    const Schema::Verdict verdict = schema_.Check(held.Rows(rows.begin, rows.end));
    Accept(lane, {&held, rows.begin, rows.begin + verdict.num_accepted}, refused);
    rows.begin += verdict.num_accepted;
    if (verdict.error.ok() || has_failed() ||
        !Reject(held, rows.begin, verdict.error, spec_.on_invalid == OnInvalid::kSkip))
      break;
    refused.push_back({&held, rows.begin, rows.begin + 1});
    ++rows.begin;
  }
  refused.push_back(rows);
  for (const Stretch& each : refused) {
    if (each.begin < each.end) store_.Release(held, each.begin, each.end);
  }
}

void Intake::Accept(Lane& lane, Stretch rows, std::vector<Stretch>& refused) {
  HeldChunk& held = *rows.held;
  absl::Status error;
  const size_t end = rows.begin + lengths_.Read(held, rows.begin, rows.end, error);
  const bool may_be_oversize = !limits_.counts_only_samples() || spec_.buckets;
  Items items;
  size_t row = rows.begin;
  while (row < end) {
    std::optional<Limits::Excess> excess;
    size_t count = end - row;
    if (may_be_oversize) {
      items.clear();
      AppendItems(held, row, row + std::min(count, kScannedTogether), false, items);
      excess = limits_.FindOversize(items);
      count = excess ? excess->index : items.size();
    }
    if (count > 0) lane.accepted.push_back({&held, row, row + count});
    row += count;
    if (!excess) continue;
    if (spec_.oversize == Oversize::kAlone) {
      lane.accepted.push_back({&held, row, row + 1, true});
    } else if (Reject(held, row,
                      SampleError(
                          held.first.index + row, {},
                          excess->problem + "; raise that, shorten the sample, or set oversize"),
                      spec_.oversize == Oversize::kSkip)) {
      refused.push_back({&held, row, row + 1});
    } else {
      break;
    }
    ++row;
  }
  // A length that can't be read is the spec's fault, so skipping would skip all.
  if (row == end && !error.ok()) Reject(held, row, error, false);
  refused.push_back({&held, row, rows.end});
}

void Intake::TakeFrom(Lane& lane, size_t count, Items& items) {
  Stretch& rows = lane.accepted.front();
  const size_t end = std::min(rows.end, rows.begin + count);
  AppendItems(*rows.held, rows.begin, end, rows.is_alone, items);
  rows.begin = end;
  if (end == rows.end) lane.accepted.pop_front();
}

void Intake::TakeInTurn(size_t count, Items& items) {
  auto place = lanes_.lower_bound(turn_);
  for (size_t num_passed = 0; items.size() < count && num_passed < lanes_.size(); ++place) {
    if (place == lanes_.end()) place = lanes_.begin();
    Lane& lane = place->second;
    if (HasSample(lane)) {
      TakeFrom(lane, 1, items);
      turn_ = place->first + 1;
      num_passed = 0;
    } else if (takes_turns() && !HasEnded(lane)) {
      turn_ = place->first;
      return;
    } else {
      ++num_passed;
    }
  }
}

void Intake::TakeOldest(size_t count, Items& items) {
  while (items.size() < count) {
    Lane* oldest = nullptr;
    for (auto& [index, lane] : lanes_) {
      if (HasSample(lane) && (oldest == nullptr || lane.accepted.front().held->arrival <
                                                       oldest->accepted.front().held->arrival))
        oldest = &lane;
    }
    if (oldest == nullptr) return;
    TakeFrom(*oldest, count - items.size(), items);
  }
}

Items Intake::Take(size_t count) {
  CheckArrivals();
  Items items;
  items.reserve(std::min(count, store_.num_samples()));
  if (lanes_.size() > 1 && (spec_.order == Order::kDeterministic || spec_.shuffle_buffer > 1)) {
    TakeInTurn(count, items);
  } else {
    TakeOldest(count, items);
  }
  if (!spec_.producers && items.empty())
    std::erase_if(lanes_, [](const auto& entry) {
      return entry.second.is_finished && entry.second.accepted.empty();
    });
  return items;
}

Intake::State Intake::state() const {
  bool have_all_ended = true;
  for (const auto& [index, lane] : lanes_) {
    have_all_ended &= HasEnded(lane);
    if (HasSample(lane) || (!have_all_ended && !end_)) return State::kOpen;
  }
  const bool is_finished = end_ && end_->ok();
  if (is_finished ? std::max(num_epochs_ended_, num_epochs_begun_) > epoch_
                  : have_all_ended && num_epochs_ended_ > epoch_)
    return State::kEpochEnded;
  return end_ ? State::kOver : State::kOpen;
}

void Intake::NextEpoch() {
  ++epoch_;
  turn_ = 0;
}

bool Intake::Awaits(uint32_t producer) const {
  const auto found = lanes_.find(producer);
  if (end_ || found == lanes_.end() || HasEnded(found->second)) return false;
  return !takes_turns() || lanes_.size() == 1 || producer == turn_;
}

std::vector<uint32_t> Intake::Awaited() const {
  std::vector<uint32_t> producers;
  for (const auto& [index, lane] : lanes_) {
    if (Awaits(index)) producers.push_back(index);
  }
  return producers;
}

bool Intake::IsIndependent(uint32_t producer) const {
  const uint64_t epoch = PositionOf(producer).epoch;
  if (lanes_.size() > 1 && takes_turns()) return false;
  return epoch == epoch_ || std::ranges::all_of(lanes_, [&](const auto& entry) {
           return entry.second.is_finished || entry.second.next.epoch >= epoch;
         });
}

}  // namespace batchwire
