#include "server/batching/store.h"

#include "core/base/status_macros.h"

namespace batchwire {

void AppendItems(HeldChunk& held, size_t begin, size_t end, bool is_alone, Items& items) {
  const int64_t* lengths = held.lengths.empty() ? nullptr : held.lengths.front().data();
  for (size_t row = begin; row < end; ++row)
    items.push_back(
        {&held, 0, lengths != nullptr ? lengths[row] : 0, static_cast<uint32_t>(row), is_alone});
}

std::vector<ChunkSlice> SlicesOf(ItemSpan items) {
  std::vector<ChunkSlice> slices;
  ForEachStretch(items, [&](const HeldChunk& held, size_t begin, size_t end) {
    slices.push_back(held.Rows(begin, end));
  });
  return slices;
}

absl::Time OldestArrival(ItemSpan items) {
  absl::Time oldest = absl::InfiniteFuture();
  ForEachStretch(items, [&](const HeldChunk& held, size_t, size_t) {
    oldest = std::min(oldest, held.arrival);
  });
  return oldest;
}

SampleIds IdsOf(ItemSpan items) {
  SampleIds ids;
  ForEachStretch(items, [&](const HeldChunk& held, size_t begin, size_t end) {
    ids.Append({held.producer, held.first.index + begin, end - begin});
  });
  return ids;
}

HeldChunk& Store::Add(Chunk chunk, Ticket ticket) {
  HeldChunk& held = chunks_.emplace_back();
  held.ticket_ = std::move(ticket);
  held.place_ = std::prev(chunks_.end());
  held.is_live_.assign(chunk.num_samples, 1);
  num_samples_ += held.num_live_ = chunk.num_samples;
  const size_t bytes = CostOf(chunk);
  Charge(held, std::move(chunk), bytes);
  return held;
}

void Store::Charge(HeldChunk& held, Chunk chunk, size_t bytes) {
  bytes_ += held.bytes_ = bytes;
  held.bytes_per_row_ = bytes / chunk.num_samples;
  held.chunk_ = std::make_shared<const Chunk>(std::move(chunk));
  held.lease_ =
      Lease(&held, [this, bytes, ticket = held.ticket_](const void*) { bytes_ -= bytes; });
}

void Store::Release(HeldChunk& held, size_t begin, size_t end) {
  const size_t count = end - begin;
  num_samples_ -= count;
  held.num_live_ -= count;
  if (held.num_live_ == 0) {
    dead_bytes_ -= held.dead_bytes_;
    chunks_.erase(held.place_);
    return;
  }
  std::fill_n(held.is_live_.data() + begin, count, 0);
  held.dead_bytes_ += count * held.bytes_per_row_;
  dead_bytes_ += count * held.bytes_per_row_;
}

void Store::Release(ItemSpan items) {
  ForEachStretch(items,
                 [this](HeldChunk& held, size_t begin, size_t end) { Release(held, begin, end); });
}

void Store::Clear() {
  chunks_.clear();
  num_samples_ = dead_bytes_ = 0;
}

void Store::Compact(double dead_share, size_t most_bytes) {
  for (HeldChunk& held : chunks_) {
    // While a step has the lease, a copy would free nothing.
    if (held.dead_bytes_ == 0 || held.lease_.use_count() > 1 ||
        static_cast<double>(held.dead_bytes_) < dead_share * static_cast<double>(held.bytes_))
      continue;
    if (!CompactOne(held, most_bytes).ok()) return;
  }
}

absl::Status Store::CompactOne(HeldChunk& held, size_t most_bytes) {
  Items live;
  std::vector<uint32_t> new_rows(held.num_rows());
  for (uint32_t row = 0; row < held.num_rows(); ++row) {
    new_rows[row] = live.size();
    if (held.is_live_[row] != 0) live.push_back({.held = &held, .row = row});
  }
  Chunk chunk = Gather(SlicesOf(live));
  size_t payload = chunk.metadata.size_bytes();
  for (const Column& column : chunk.columns) payload += column.size_bytes();
  if (bytes_ + payload > most_bytes) return absl::OkStatus();

  for (Column& column : chunk.columns) {
    BW_ASSIGN_OR_RETURN(column, CopyColumn(column));
  }
  BW_ASSIGN_OR_RETURN(chunk.metadata, CopyColumn(chunk.metadata));
  // Items know the ids, and a list of them here would only slow Gather down.
  chunk.ids = SampleIds({.count = live.size()});
  const size_t bytes =
      CostOf(chunk) + (held.num_rows() - live.size()) * (row_overhead_ - sizeof(Item));
  held.new_rows_ = std::move(new_rows);
  dead_bytes_ -= std::exchange(held.dead_bytes_, 0);
  Charge(held, std::move(chunk), bytes);
  return absl::OkStatus();
}

}  // namespace batchwire
