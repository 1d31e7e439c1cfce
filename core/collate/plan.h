#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/tensor/batch.h"
#include "core/tensor/convert.h"

namespace batchwire {

// Repeats an operation `count` times, each `stride` bytes further into the output.
struct Loop {
  size_t count;
  size_t stride;
};

// Writes pieces of `bytes` to an output: one at `offset`, or one per turn of its nested loops.
struct Op {
  enum class Kind : uint8_t {
    kCopy,  // The pieces lie one after another at `source`.
    kFill,  // Each piece repeats `pattern`.
    kAdd,   // A copy of integers, to each of which the first of `pattern` is added.
    kRamp,  // Int64s that count up from the first of `pattern`.
  };

  size_t offset;
  size_t bytes;
  const std::byte* source;
  Pattern pattern;
  uint32_t first_loop;  // In Plan::loops(), outermost first.
  uint8_t num_loops;
  uint8_t element_size;  // For kAdd.
  Kind kind;
};

inline size_t BytesWritten(const Op& op, absl::Span<const Loop> loops) {
  size_t bytes = op.bytes;
  for (const Loop& loop : loops) bytes *= loop.count;
  return bytes;
}

// A batch that is checked but not yet written: its outputs, and plain operations that write each
// byte of them once. Running a plan cannot fail on data, and whoever runs it chooses the memory.
//
// A plan points at the samples that it was made from, which must outlive it.
class Plan {
 public:
  // How much of the work to do.
  enum class Mode : uint8_t {
    kMeasure,  // Check fields and shapes, and find size_bytes(). Only scalars are read.
    kCheck,    // Also check what is wrong in a sample whatever its batch. Large runs may lack data.
    kFull,
  };

  struct Options {
    Mode mode = Mode::kFull;
    size_t max_scratch_bytes = SIZE_MAX;
    // What Pad::kBucket stands for.
    std::optional<int64_t> bucket = {};
    // If best fit takes more rows than this, Pack tries the samples in the order given.
    size_t packed_rows = SIZE_MAX;
    // Whether Pack adds rows of padding until it has that many.
    bool fills_rows = false;
  };

  struct Target {
    Output output;  // With no buffer yet. Outside kFull it has only its kind and path.
    size_t size_bytes = 0;
    size_t first_op = 0;
    size_t num_ops = 0;
  };

  explicit Plan(Options options) : options_(options) {}

  // A plan that writes the same outputs again.
  Plan Clone() const;

  const Options& options() const { return options_; }

  Mode mode() const { return options_.mode; }
  bool records_ops() const { return options_.mode == Mode::kFull; }

  // Each starts an output, which the operations that follow write.
  absl::Status AddTensor(Output::Kind kind, const Path& path, DType dtype, ShapeView shape);
  // Adds a list of the values in `column`, with its operations.
  void AddList(const Column& column, size_t entry_depth);
  // Adds a tensor that is computed on the host, and returns the memory to write it to. Outside
  // kFull that is null.
  absl::StatusOr<std::byte*> AddComputed(Output::Kind kind, const Path& path, DType dtype,
                                         ShapeView shape);

  // Loops are given outermost first, and simplified: those that are dense disappear.
  void Copy(size_t offset, const std::byte* source, size_t bytes,
            absl::Span<const Loop> loops = {});
  void Fill(size_t offset, const Pattern& pattern, size_t bytes, absl::Span<const Loop> loops = {});

  void CopyAdding(size_t offset, const std::byte* source, size_t bytes, int64_t addend, DType dtype,
                  absl::Span<const Loop> loops = {});
  void Ramp(size_t offset, int64_t first, size_t count);
  // Says how to undo the output that was started last.
  void Place(Placement placement) { targets_.back().output.placement = std::move(placement); }

  // Leaves `target` only its copies, end to end. They no longer fill the output that it describes.
  void KeepOnlyCopies(Target& target);

  // Memory that lives as long as the plan, for results that are computed on the host.
  absl::StatusOr<std::byte*> Scratch(size_t bytes);
  absl::Span<const Buffer> scratch() const { return scratch_; }
  // An empty column that lives as long as the plan.
  Column& ScratchColumn(const Path& path) {
    return *scratch_columns_.emplace_back(std::make_shared<Column>(path));
  }

  std::vector<Target>& targets() { return targets_; }
  const std::vector<Target>& targets() const { return targets_; }
  absl::Span<const Op> ops(const Target& target) const {
    return absl::MakeConstSpan(ops_).subspan(target.first_op, target.num_ops);
  }
  absl::Span<const Loop> loops(const Op& op) const {
    return {loops_.data() + op.first_loop, op.num_loops};
  }

  // Of all outputs.
  size_t size_bytes() const { return size_bytes_; }
  // The most rows that Pack filled, where its length is fixed.
  size_t packed_rows() const { return packed_rows_; }
  void NotePackedRows(size_t rows) { packed_rows_ = std::max(packed_rows_, rows); }
  // The memory that the plan itself holds.
  size_t Footprint() const;

 private:
  // Null if the operation would write nothing, or none are recorded.
  Op* AddOp(Op::Kind kind, size_t offset, size_t bytes, absl::Span<const Loop> loops);

  Options options_;
  std::vector<Target> targets_;
  std::vector<Op> ops_;
  std::vector<Loop> loops_;
  std::vector<Buffer> scratch_;
  std::vector<std::shared_ptr<Column>> scratch_columns_;
  size_t size_bytes_ = 0;
  size_t scratch_bytes_ = 0;
  size_t packed_rows_ = 0;
};

}  // namespace batchwire
