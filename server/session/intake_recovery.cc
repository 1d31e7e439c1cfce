// What the intake does for a session that goes on from an earlier one.

#include "absl/strings/str_cat.h"
#include "server/session/intake.h"
#include "server/session/reunion.h"

namespace batchwire {

void Intake::Begin(Sieve sieve, const Checkpoint& checkpoint) {
  sieve_ = std::move(sieve);
  epoch_ = checkpoint.position.epoch;
  if (checkpoint.position.index > 0) num_epochs_begun_ = std::max(num_epochs_begun_, epoch_ + 1);
  if (!checkpoint.settled.empty()) Reserve(checkpoint.settled.rbegin()->first + 1);
  if (checkpoint.schema != nullptr) {
    if (absl::Status status = schema_.Adopt(checkpoint.schema); !status.ok())
      End(std::move(status));
  }
  for (const auto& action : std::exchange(postponed_, {})) action();

  uint64_t least = UINT64_MAX;
  for (auto& [index, lane] : lanes_) {
    lane.next = std::max(lane.next, sieve_->FirstWanted(index));
    // Producers that took turns go on with the one that had fewest.
    const auto settled = checkpoint.settled.find(index);
    if (const uint64_t count =
            settled == checkpoint.settled.end() ? 0 : settled->second.watermark();
        count < least) {
      least = count;
      turn_ = index;
    }
  }
  if (!lanes_.empty() && lanes_.begin()->second.is_finished) Finish(lanes_.begin()->first);
}

void Intake::WhenBegun(std::function<void()> action) {
  if (sieve_) return action();
  postponed_.push_back(std::move(action));
}

void Intake::Reopen(uint32_t producer) {
  Reserve(producer + 1);
  if (lanes_.try_emplace(producer).second && sieve_)
    lanes_[producer].next = sieve_->FirstWanted(producer);
}

void Intake::PassOver(uint32_t producer, Position position) {
  const Position from = std::exchange(lanes_.at(producer).next, position);
  num_epochs_ended_ = std::max(num_epochs_ended_, position.epoch);
  if (position.index > 0) num_epochs_begun_ = std::max(num_epochs_begun_, position.epoch + 1);
  const SequenceSet::Span gap{from.epoch == position.epoch ? from.index : 0, position.index};
  // What was released, and is in no step, was skipped.
  WhenBegun([=, this] {
    for (const auto [begin, end] : sieve_->Wanted(producer, position.epoch, gap)) {
      if (spec_.on_invalid != OnInvalid::kSkip && spec_.oversize != Oversize::kSkip)
        return End(Lost(absl::StrCat("producer ", producer, " no longer has sample ", begin,
                                     " of epoch ", position.epoch)));
      journal_.NoteSkipped(position.epoch, {producer, begin, end - begin});
    }
  });
}

bool Intake::Expects(uint32_t producer, Position position) const {
  const auto found = lanes_.find(producer);
  return !end_ && found != lanes_.end() && !found->second.is_finished &&
         found->second.next <= position;
}

std::optional<Items> Intake::Pick(uint64_t epoch, const SampleIds& ids, bool only_looks) {
  // By producer, the place in the result of each sequence.
  std::map<uint32_t, std::map<uint64_t, size_t>> places;
  size_t count = 0;
  for (const SampleRange& range : ids.ranges()) {
    if (count + range.count > store_.num_samples()) return std::nullopt;
    for (uint64_t i = 0; i < range.count; ++i)
      places[range.producer][range.first_sequence + i] = count++;
  }
  Items items(count);
  Items one;
  for (const auto& [producer, wanted] : places) {
    const auto lane = lanes_.find(producer);
    if (lane == lanes_.end()) return std::nullopt;
    std::deque<Stretch>& accepted = lane->second.accepted;
    std::vector<Stretch> passed;
    for (const auto& [sequence, place] : wanted) {
      const auto start = [](const Stretch& rows, size_t row) {
        return Position{rows.held->first.epoch, rows.held->first.index + row};
      };
      const Position position{epoch, sequence};
      for (; !accepted.empty() && start(accepted.front(), accepted.front().end) <= position;
           accepted.pop_front())
        passed.push_back(accepted.front());
      if (accepted.empty() || start(accepted.front(), accepted.front().begin) > position) break;
      Stretch& rows = accepted.front();
      const size_t row = sequence - rows.held->first.index;
      one.clear();
      AppendItems(*rows.held, row, row + 1, rows.is_alone, one);
      items[place] = one.front();
      --count;
      if (only_looks) continue;
      if (rows.begin < row) passed.push_back({rows.held, rows.begin, row});
      rows.begin = row + 1;
      if (rows.begin == rows.end) accepted.pop_front();
    }
    accepted.insert(accepted.begin(), passed.begin(), passed.end());
  }
  return count == 0 ? std::optional(std::move(items)) : std::nullopt;
}

}  // namespace batchwire
