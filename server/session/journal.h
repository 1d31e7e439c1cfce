#pragma once

#include "server/session/custody.h"

namespace batchwire {

// Writes the record of each step and each end of an epoch, and keeps those that haven't retired.
class Journal {
 public:
  // Without `keeps_records`, the history never grows.
  explicit Journal(bool keeps_records) : keeps_records_(keeps_records) {}

  // Goes on after this history.
  void Begin(History history);

  const History& history() const { return history_; }
  Custody& custody() { return custody_; }
  const Custody& custody() const { return custody_; }
  // Whether or not they are in a record yet.
  uint64_t num_skipped() const { return num_skipped_; }

  void NoteSkipped(uint64_t epoch, SampleRange range);
  // Completes a step's record, of which only `skipped` and `finished` are missing. Its schema is
  // left out if an earlier one has it.
  History::Record RecordStep(StepRecord record);
  History::Record RecordEpochEnd(Position position, uint64_t num_dropped);
  // Returns the producers that records before `position` give as finished, each once.
  std::vector<uint32_t> Retire(Position position);

 private:
  // An epoch, a producer, and the first of some consecutive samples.
  using Start = std::tuple<uint64_t, uint32_t, uint64_t>;

  // Moves the producer's skipped samples that start before `sequence` into the record.
  void ReportSkipped(uint32_t producer, uint64_t sequence, StepRecord& record);
  History::Record Complete(StepRecord record);

  const bool keeps_records_;
  History history_;
  Custody custody_;
  // With their counts. They wait for a step that has a later sample, so that a checkpoint's
  // watermark never runs ahead to them.
  std::map<Start, uint64_t> unreported_;
  uint64_t num_skipped_ = 0;
  // As of the last record.
  Summary summary_;
  bool has_schema_ = false;
};

}  // namespace batchwire
