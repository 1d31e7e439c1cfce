#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/tensor/column.h"
#include "core/tensor/sample_ids.h"

namespace batchwire {

// Samples, stored by field. A sample is a row of every column.
struct Chunk {
  // The memory that this chunk keeps alive, bookkeeping included.
  size_t Footprint() const;

  size_t num_samples = 0;
  SampleIds ids;
  std::vector<Column> columns;
  // An encoded Value per sample, absent where null. It has no runs if all are null.
  Column metadata;
};

// Rows [begin, end) of a chunk.
struct ChunkSlice {
  size_t size() const { return end - begin; }

  std::shared_ptr<const Chunk> chunk;
  size_t begin = 0;
  size_t end = 0;
};

// The slices' samples as one chunk of views, with fields matched by path. No value is copied, so
// the slices' chunks must outlive it.
Chunk Gather(absl::Span<const ChunkSlice> slices);

// The error for a bad sample: `sample 3, field "a.b": <problem>`.
absl::Status SampleError(uint64_t sequence, const Path& path, absl::string_view problem);

// One field of a sample on its way into a chunk. Nothing is owned.
struct FieldView {
  const Path* path = nullptr;
  TensorView value;
  // Whether the bytes stay unchanged for as long as the chunk lives, so that it needn't copy them.
  bool outlives_chunk = false;
};

inline size_t SizeOf(absl::Span<const FieldView> fields) {
  size_t bytes = 0;
  for (const FieldView& field : fields) bytes += field.value.size_bytes();
  return bytes;
}

// Turns samples into chunks. After the first sample of a structure it allocates only to grow.
class ChunkBuilder {
 public:
  ChunkBuilder() = default;
  // Makes room at once for `expected_samples` like the first.
  explicit ChunkBuilder(size_t expected_samples) : expected_samples_(expected_samples) {}
  size_t num_samples() const { return num_samples_; }
  // Roughly the Footprint() of the chunk so far.
  size_t footprint() const { return footprint_; }
  uint64_t next_sequence() const { return first_sequence_ + num_samples_; }

  // Appends a sample whose shapes are valid. `metadata` is an encoded Value, or empty for null.
  // On an error, such as a path given twice, the sample is left out whole.
  //
  // With a `count`, that many samples lie one after another at each field. They are copied, and
  // have no metadata.
  absl::Status Add(absl::Span<const FieldView> fields, absl::string_view metadata = {},
                   size_t count = 1);

  // Returns the samples added since the last call. Their ids follow that chunk's.
  Chunk Finish();

  // Sets the next sample's id. No samples may be waiting.
  void MoveTo(uint64_t sequence) { first_sequence_ = sequence; }

 private:
  struct Slot {
    ColumnBuilder column;
    uint64_t last_attempt = 0;
  };

  absl::StatusOr<Slot*> FindSlot(const Path& path);

  std::vector<std::unique_ptr<Slot>> slots_;
  absl::flat_hash_map<Path, Slot*> slot_by_path_;
  // The latest sample's slots in field order, which nearly always suit the next sample too.
  std::vector<Slot*> recent_slots_;
  ColumnBuilder metadata_;
  size_t expected_samples_ = 1;
  uint64_t attempts_ = 0;
  uint64_t first_sequence_ = 0;
  size_t num_samples_ = 0;
  size_t footprint_ = 0;
};

}  // namespace batchwire
