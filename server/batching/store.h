// The samples that a session holds, and the handles that its policies move around.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "core/tensor/chunk.h"

namespace batchwire {

// Keeps a chunk counted in Store::bytes(), and keeps its ticket, for as long as any copy of it
// lives.
using Lease = std::shared_ptr<const void>;
// Lives for as long as any of a chunk's samples may be needed, but keeps none of their memory.
using Ticket = std::shared_ptr<const void>;

// A chunk as it arrived. Its rows keep their numbers when it is compacted.
class HeldChunk {
 public:
  // None of the rows may have been released.
  ChunkSlice Rows(size_t begin, size_t end) const {
    const size_t first = new_rows_.empty() ? begin : new_rows_[begin];
    return {chunk_, first, first + (end - begin)};
  }
  size_t num_rows() const { return is_live_.size(); }
  const Lease& lease() const { return lease_; }
  const Ticket& ticket() const { return ticket_; }

  uint32_t producer = 0;
  Position first;
  absl::Time arrival;
  // What each of Lengths::gauges() reads in each row.
  std::vector<std::vector<int64_t>> lengths;

 private:
  friend class Store;

  std::shared_ptr<const Chunk> chunk_;
  Ticket ticket_;
  Lease lease_;
  size_t bytes_ = 0;
  std::vector<uint32_t> new_rows_;
  std::vector<uint8_t> is_live_;
  size_t num_live_ = 0;
  size_t bytes_per_row_ = 0;
  size_t dead_bytes_ = 0;
  std::list<HeldChunk>::iterator place_;
};

// One sample, valid until the store releases it.
struct Item {
  uint64_t sequence() const { return held->first.index + row; }

  HeldChunk* held = nullptr;
  // Its place in the order in which the epoch's samples are batched.
  uint64_t ordinal = 0;
  // The first gauge's reading, or 0 if there is none.
  int64_t length = 0;
  uint32_t row = 0;
  // It is over the limits, and shares no batch.
  bool is_alone = false;
};

using Items = std::vector<Item>;
using ItemSpan = absl::Span<const Item>;

// Calls `visit(held, begin, end)` for each stretch of consecutive rows.
template <typename Visit>
void ForEachStretch(ItemSpan items, Visit visit) {
  for (size_t begin = 0, end = 0; begin < items.size(); begin = end) {
    const Item& first = items[begin];
    while (end < items.size() && items[end].held == first.held &&
           items[end].row == first.row + (end - begin))
      ++end;
    visit(*first.held, size_t{first.row}, first.row + (end - begin));
  }
}

// Appends rows [begin, end), whose lengths have been read.
void AppendItems(HeldChunk& held, size_t begin, size_t end, bool is_alone, Items& items);
std::vector<ChunkSlice> SlicesOf(ItemSpan items);
SampleIds IdsOf(ItemSpan items);
// InfiniteFuture if there are none.
absl::Time OldestArrival(ItemSpan items);

// Owns chunks until all their rows have been released. It must outlive its leases.
class Store {
 public:
  // Each row may come to have this many lengths.
  explicit Store(size_t num_gauges) : row_overhead_(sizeof(Item) + 8 * (1 + num_gauges)) {}
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store() = default;

  // What holding `chunk` adds to bytes().
  size_t CostOf(const Chunk& chunk) const {
    return sizeof(HeldChunk) + chunk.Footprint() + chunk.num_samples * row_overhead_;
  }
  size_t bytes() const { return bytes_; }
  // Roughly how much of that is in released rows of chunks that are still held.
  size_t dead_bytes() const { return dead_bytes_; }
  size_t num_samples() const { return num_samples_; }

  HeldChunk& Add(Chunk chunk, Ticket ticket = nullptr);
  // Releasing its last row destroys `held`.
  void Release(HeldChunk& held, size_t begin, size_t end);
  void Release(ItemSpan items);
  // Releases every row.
  void Clear();

  // Copies the live rows out of each chunk in which at least `dead_share` of the rows are released,
  // as long as the copy keeps bytes() within `most_bytes`.
  void Compact(double dead_share, size_t most_bytes);

 private:
  void Charge(HeldChunk& held, Chunk chunk, size_t bytes);
  absl::Status CompactOne(HeldChunk& held, size_t most_bytes);

  const size_t row_overhead_;
  size_t bytes_ = 0;
  size_t dead_bytes_ = 0;
  size_t num_samples_ = 0;
  std::list<HeldChunk> chunks_;
};

}  // namespace batchwire
