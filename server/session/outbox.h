#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "server/batching/store.h"
#include "server/session/planned_batch.h"

namespace batchwire {

// Steps and the ends of epochs, from when they are formed until every consumer has acknowledged
// them. Consumer c takes the batches of rank c / replicas.
class Outbox {
 public:
  struct Entry {
    History::Record record;
    // By rank. The end of an epoch has none.
    std::vector<PlannedBatch> batches;
    // And tickets.
    std::vector<Lease> leases;
    size_t output_bytes = 0;
    size_t num_samples = 0;
  };

  Outbox(uint32_t world_size, uint32_t replicas)
      : replicas_(replicas), cursors_(size_t{world_size} * replicas) {}

  // Sets the first entry's position, and how many samples were delivered before it.
  void Begin(Position position, uint64_t num_delivered);

  size_t num_consumers() const { return cursors_.size(); }
  size_t size() const { return entries_.size(); }
  size_t output_bytes() const { return output_bytes_; }
  // After the entries that have retired, and how many samples they had.
  Position retired() const { return retired_; }
  uint64_t num_delivered() const { return num_delivered_; }

  void Push(Entry entry);
  void Clear();

  // The first entry that the consumer hasn't taken, or null.
  const Entry* Peek(uint32_t consumer) const { return At(cursors_[consumer].num_taken); }
  // The first that it hasn't acknowledged, or null.
  const Entry* Unacknowledged(uint32_t consumer) const {
    return At(cursors_[consumer].num_acknowledged);
  }
  // After what it has acknowledged, which may be ahead of the entries.
  Position AcknowledgedBy(uint32_t consumer) const { return cursors_[consumer].acknowledged; }

  // Takes the entry that Peek returns. With `may_rewind` its batch can be taken again.
  std::optional<PlannedBatch> Take(uint32_t consumer, bool may_rewind);
  // Covers what it has before `position`.
  void Acknowledge(uint32_t consumer, Position position);
  // Takes back what it hasn't acknowledged, except for what is before `received`.
  void Rewind(uint32_t consumer, Position received = {});
  // Those that the oldest entry waits for.
  std::vector<uint32_t> Laggards() const;

 private:
  struct Cursor {
    Position received;
    Position acknowledged;
    // Counts of entries, from the session's first.
    uint64_t num_taken = 0;
    uint64_t num_acknowledged = 0;
  };
  struct Slot {
    Entry entry;
    size_t num_awaited;
  };

  const Entry* At(uint64_t number) const {
    return number - num_retired_ < entries_.size() ? &entries_[number - num_retired_].entry
                                                   : nullptr;
  }
  // Brings the cursor's counts up to its positions.
  void CatchUp(Cursor& cursor);

  const uint32_t replicas_;
  std::vector<Cursor> cursors_;
  std::deque<Slot> entries_;
  // No consumer came back with more than this.
  Position furthest_;
  Position retired_;
  uint64_t num_retired_ = 0;
  uint64_t num_delivered_ = 0;
  size_t output_bytes_ = 0;
};

}  // namespace batchwire
