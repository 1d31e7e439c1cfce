#include "server/session/outbox.h"

namespace batchwire {

void Outbox::Begin(Position position, uint64_t num_delivered) {
  retired_ = position;
  num_delivered_ = num_delivered;
}

void Outbox::Push(Entry entry) {
  const bool is_known = entry.record->position < furthest_;
  output_bytes_ += entry.output_bytes;
  entries_.push_back({std::move(entry), cursors_.size()});
  if (!is_known) return;
  for (Cursor& cursor : cursors_) CatchUp(cursor);
}

void Outbox::Clear() {
  entries_.clear();
  output_bytes_ = 0;
  for (Cursor& cursor : cursors_) cursor.num_taken = cursor.num_acknowledged = num_retired_;
}

std::optional<PlannedBatch> Outbox::Take(uint32_t consumer, bool may_rewind) {
  Entry& entry = entries_[cursors_[consumer].num_taken++ - num_retired_].entry;
  cursors_[consumer].received = entry.record->next();
  if (entry.batches.empty()) return std::nullopt;
  PlannedBatch& own = entry.batches[consumer / replicas_];
  PlannedBatch batch = may_rewind || replicas_ > 1 ? own.Clone() : std::move(own);
  batch.record = entry.record;
  return batch;
}

void Outbox::Acknowledge(uint32_t consumer, Position position) {
  Cursor& cursor = cursors_[consumer];
  cursor.acknowledged = std::max(cursor.acknowledged, std::min(position, cursor.received));
  CatchUp(cursor);
}

void Outbox::Rewind(uint32_t consumer, Position received) {
  Cursor& cursor = cursors_[consumer];
  cursor.received = std::max(cursor.acknowledged, received);
  cursor.num_taken = cursor.num_acknowledged;
  furthest_ = std::max(furthest_, cursor.received);
  CatchUp(cursor);
}

void Outbox::CatchUp(Cursor& cursor) {
  const auto is_before = [&](uint64_t number, Position position) {
    return At(number) != nullptr && At(number)->record->position < position;
  };
  while (is_before(cursor.num_taken, cursor.received)) ++cursor.num_taken;
  while (is_before(cursor.num_acknowledged, cursor.acknowledged))
    --entries_[cursor.num_acknowledged++ - num_retired_].num_awaited;
  for (; !entries_.empty() && entries_.front().num_awaited == 0; entries_.pop_front()) {
    const Entry& entry = entries_.front().entry;
    output_bytes_ -= entry.output_bytes;
    num_delivered_ += entry.num_samples;
    retired_ = entry.record->next();
    ++num_retired_;
  }
}

std::vector<uint32_t> Outbox::Laggards() const {
  std::vector<uint32_t> consumers;
  for (uint32_t consumer = 0; consumer < cursors_.size(); ++consumer) {
    if (cursors_[consumer].num_acknowledged == num_retired_) consumers.push_back(consumer);
  }
  return consumers;
}

}  // namespace batchwire
