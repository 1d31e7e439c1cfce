#include "server/session/journal.h"

namespace batchwire {

void Journal::Begin(History history) {
  const Checkpoint last = history.At(history.end());
  history_ = std::move(history);
  summary_ = last.summary;
  num_skipped_ = last.summary.skipped;
  has_schema_ = last.schema != nullptr;
}

void Journal::NoteSkipped(uint64_t epoch, SampleRange range) {
  num_skipped_ += range.count;
  const Start start{epoch, range.producer, range.first_sequence};
  if (auto before = unreported_.lower_bound(start); before != unreported_.begin()) {
    auto& [earlier, count] = *--before;
    if (earlier == Start{epoch, range.producer, range.first_sequence - count}) {
      count += range.count;
      return;
    }
  }
  unreported_[start] = range.count;
}

void Journal::ReportSkipped(uint32_t producer, uint64_t sequence, StepRecord& record) {
  const uint64_t epoch = record.position.epoch;
  for (auto run = unreported_.lower_bound({epoch, producer, 0});
       run != unreported_.end() && run->first < Start{epoch, producer, sequence};
       run = unreported_.erase(run))
    record.skipped.Append({producer, std::get<2>(run->first), run->second});
}

History::Record Journal::RecordStep(StepRecord record) {
  for (const SampleRange& range : record.ids.ranges()) {
    if (unreported_.empty()) break;
    ReportSkipped(range.producer, range.first_sequence, record);
  }
  std::erase_if(custody_.spent(), [&](const auto& entry) {
    if (entry.second.epoch > record.position.epoch) return false;
    ReportSkipped(entry.first, UINT64_MAX, record);
    record.finished.push_back(entry.first);
    return true;
  });
  if (record.schema != nullptr && std::exchange(has_schema_, true)) record.schema = nullptr;
  summary_.delivered += record.ids.size();
  summary_.skipped += record.skipped.size();
  return Complete(std::move(record));
}

History::Record Journal::RecordEpochEnd(Position position, uint64_t num_dropped) {
  StepRecord record{.position = position};
  for (const auto end = unreported_.lower_bound({position.epoch + 1, 0, 0});
       unreported_.begin() != end; unreported_.erase(unreported_.begin()))
    summary_.skipped += unreported_.begin()->second;
  std::erase_if(custody_.spent(), [&](const auto& entry) {
    if (entry.second > Position{position.epoch + 1, 0}) return false;
    record.finished.push_back(entry.first);
    return true;
  });
  summary_.dropped = num_dropped;
  record.epoch_end = summary_;
  return Complete(std::move(record));
}

History::Record Journal::Complete(StepRecord record) {
  auto shared = std::make_shared<const StepRecord>(std::move(record));
  if (keeps_records_) history_.Add(shared);
  return shared;
}

std::vector<uint32_t> Journal::Retire(Position position) {
  std::vector<uint32_t> finished;
  for (const History::Record& record : history_.records()) {
    if (record->position >= position) break;
    finished.insert(finished.end(), record->finished.begin(), record->finished.end());
  }
  history_.Trim(position);
  return finished;
}

}  // namespace batchwire
