#include "core/progress/history.h"

namespace batchwire {

void Checkpoint::Apply(const StepRecord& record) {
  position = record.next();
  for (const uint64_t producer : record.finished) finished.Add({producer, producer + 1});
  if (record.schema != nullptr) schema = record.schema;
  if (record.epoch_end) {
    settled.clear();
    summary = *record.epoch_end;
    return;
  }
  // Skipped ones come first, so that a long run of them never becomes exceptions.
  for (const SampleIds* ids : {&record.skipped, &record.ids}) {
    for (const SampleRange& range : ids->ranges()) settled[range.producer].Add(SpanOf(range));
  }
  summary.skipped += record.skipped.size();
  summary.delivered += record.ids.size();
}

History::Record History::Find(Position position) const {
  const auto found = std::ranges::lower_bound(records_, position, {}, &StepRecord::position);
  return found != records_.end() && (*found)->position == position ? *found : nullptr;
}

Checkpoint History::At(Position position) const {
  Checkpoint checkpoint = base_;
  for (const Record& record : records_) {
    if (record->position >= position) break;
    checkpoint.Apply(*record);
  }
  return checkpoint;
}

void History::Trim(Position position) {
  for (; !records_.empty() && records_.front()->position < position; records_.pop_front())
    base_.Apply(*records_.front());
}

}  // namespace batchwire
