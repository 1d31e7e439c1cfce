// How far a session has come. progress.proto describes each type and field, under the same name.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "core/collate/spec.h"
#include "core/progress/sequence_set.h"
#include "core/tensor/chunk.h"

namespace batchwire {

// An outline keeps values up to this size, as strategies need those of sizes and counts.
inline constexpr size_t kLargestOutlined = 256;

inline SequenceSet::Span SpanOf(const SampleRange& range) {
  return {range.first_sequence, range.first_sequence + range.count};
}

struct StepRecord {
  Position next() const {
    return epoch_end ? Position{position.epoch + 1, 0}
                     : Position{position.epoch, position.index + 1};
  }

  Position position;
  SampleIds ids;
  std::vector<uint32_t> batch_sizes;
  std::optional<SampleRange> filler;
  int64_t bucket = 0;
  SampleIds skipped;
  std::vector<uint32_t> finished;
  std::shared_ptr<const Chunk> schema;
  std::optional<Summary> epoch_end;
};

struct Checkpoint {
  // `record` must be at `position`.
  void Apply(const StepRecord& record);

  Position position;
  uint32_t num_producers = 0;
  // By producer.
  std::map<uint32_t, SequenceSet> settled;
  SequenceSet finished;
  Summary summary;
  std::shared_ptr<const Chunk> schema;
};

// A checkpoint, and the consecutive records after it.
class History {
 public:
  using Record = std::shared_ptr<const StepRecord>;

  History() = default;
  explicit History(Checkpoint base) : base_(std::move(base)) {}

  const Checkpoint& base() const { return base_; }
  const std::deque<Record>& records() const { return records_; }
  Position end() const { return records_.empty() ? base_.position : records_.back()->next(); }
  // Null if there is none.
  Record Find(Position position) const;
  // With the records before `position`.
  Checkpoint At(Position position) const;

  // `record` must be at end().
  void Add(Record record) { records_.push_back(std::move(record)); }
  // Moves the records before `position` into the base.
  void Trim(Position position);

 private:
  Checkpoint base_;
  std::deque<Record> records_;
};

struct Roll {
  uint64_t version = 0;
  std::map<uint32_t, uint64_t> producers;
  uint32_t next_index = 0;
  bool is_finishing = false;
  bool is_complete = false;
};

struct Recollection {
  Position retired;
  Position sent;
  Position inherited;
  History history;
  Position acknowledged;
  std::optional<Roll> roll;
};

struct Release {
  Position before;
  std::vector<Position> chunks;
  Position retired;
};

}  // namespace batchwire
