#include "server/session/sieve.h"

namespace batchwire {

Sieve::Sieve(const History& history) : last_epoch_(history.end().epoch) {
  for (auto& [producer, settled] : history.At(history.end()).settled)
    unwanted_[{producer, last_epoch_}] = std::move(settled);
  for (const History::Record& record : history.records()) {
    for (const SampleRange& range : record->ids.ranges()) {
      unwanted_.try_emplace({range.producer, record->position.epoch}, UINT64_MAX)
          .first->second.Remove(SpanOf(range));
    }
  }
}

Position Sieve::FirstWanted(uint32_t producer) const {
  const auto first = unwanted_.lower_bound({producer, 0});
  if (first == unwanted_.end() || first->first.first != producer) return {last_epoch_, 0};
  return {first->first.second, first->second.FirstMissing()};
}

SequenceSet::Spans Sieve::Wanted(uint32_t producer, uint64_t epoch, SequenceSet::Span span) const {
  if (const auto found = unwanted_.find({producer, epoch}); found != unwanted_.end())
    return found->second.Missing(span);
  return epoch < last_epoch_ ? SequenceSet::Spans() : SequenceSet().Missing(span);
}

bool Sieve::WantsAll(uint32_t producer) const {
  return last_epoch_ == 0 && !unwanted_.contains({producer, 0});
}

}  // namespace batchwire
