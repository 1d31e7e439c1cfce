#include "core/collate/plan.h"

#include "absl/strings/str_format.h"
#include "core/base/status_macros.h"

namespace batchwire {

Plan Plan::Clone() const {
  Plan clone(options_);
  for (const auto& [output, size_bytes, first_op, num_ops] : targets_) {
    ColumnBuilder layout(output.path());
    for (const Run& run : output.values.runs)
      layout.Describe(run.first, run.dtype, run.shape(), run.count);
    clone.targets_.push_back(
        {{output.kind, layout.Finish(layout.num_rows()), output.entry_depth, output.placement},
         size_bytes,
         first_op,
         num_ops});
  }
  clone.ops_ = ops_;
  clone.loops_ = loops_;
  clone.scratch_ = scratch_;
  clone.scratch_columns_ = scratch_columns_;
  clone.size_bytes_ = size_bytes_;
  return clone;
}

absl::Status Plan::AddTensor(Output::Kind kind, const Path& path, DType dtype, ShapeView shape) {
  const std::optional<size_t> bytes = ByteSize(dtype, shape);
  if (!bytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "field %s: shape %s would overflow the limit of 64 TiB for a tensor; use smaller batches "
        "or less padding",
        Quoted(path), ShapeToString(shape)));
  }
  ColumnBuilder layout(path);
  if (records_ops()) layout.Describe(0, dtype, shape);
  targets_.push_back({{kind, layout.Finish(layout.num_rows())}, *bytes, ops_.size()});
  size_bytes_ += *bytes;
  return absl::OkStatus();
}

void Plan::AddList(const Column& column, size_t entry_depth) {
  Target& target = targets_.emplace_back();
  target.first_op = ops_.size();
  ColumnBuilder layout(column.path);
  for (const Run& run : column.runs) {
    if (records_ops()) layout.Describe(run.first, run.dtype, run.shape(), run.count);
    Copy(target.size_bytes, run.data, run.size_bytes());
    target.size_bytes += run.size_bytes();
  }
  target.output = {Output::Kind::kList, layout.Finish(layout.num_rows()),
                   static_cast<uint32_t>(entry_depth)};
  size_bytes_ += target.size_bytes;
}

Op* Plan::AddOp(Op::Kind kind, size_t offset, size_t bytes, absl::Span<const Loop> loops) {
  if (!records_ops() || bytes == 0) return nullptr;
  const size_t first_loop = loops_.size();
  for (size_t i = loops.size(); i-- > 0;) {
    const Loop& loop = loops[i];
    if (loop.count == 0) {
      loops_.resize(first_loop);
      return nullptr;
    }
    if (loop.count == 1) continue;
    if (loops_.size() == first_loop && loop.stride == bytes) {
      bytes *= loop.count;
    } else if (loops_.size() > first_loop &&
               loop.stride == loops_.back().count * loops_.back().stride) {
      loops_.back().count *= loop.count;
    } else {
      loops_.push_back(loop);
    }
  }
  std::reverse(loops_.begin() + static_cast<ptrdiff_t>(first_loop), loops_.end());
  ++targets_.back().num_ops;
  Op& op = ops_.emplace_back();
  op.offset = offset;
  op.bytes = bytes;
  op.first_loop = static_cast<uint32_t>(first_loop);
  op.num_loops = static_cast<uint8_t>(loops_.size() - first_loop);
  op.kind = kind;
  return &op;
}

void Plan::Copy(size_t offset, const std::byte* source, size_t bytes,
                absl::Span<const Loop> loops) {
  if (Op* op = AddOp(Op::Kind::kCopy, offset, bytes, loops)) op->source = source;
}

void Plan::Fill(size_t offset, const Pattern& pattern, size_t bytes, absl::Span<const Loop> loops) {
  if (Op* op = AddOp(Op::Kind::kFill, offset, bytes, loops)) op->pattern = pattern;
}

void Plan::CopyAdding(size_t offset, const std::byte* source, size_t bytes, int64_t addend,
                      DType dtype, absl::Span<const Loop> loops) {
  if (Op* op = AddOp(addend == 0 ? Op::Kind::kCopy : Op::Kind::kAdd, offset, bytes, loops)) {
    op->source = source;
    op->pattern = Int64Pattern(addend);
    op->element_size = static_cast<uint8_t>(ElementSize(dtype));
  }
}

void Plan::Ramp(size_t offset, int64_t first, size_t count) {
  if (Op* op = AddOp(Op::Kind::kRamp, offset, count * sizeof(int64_t), {}))
    op->pattern = Int64Pattern(first);
}

void Plan::KeepOnlyCopies(Target& target) {
  const absl::Span<const Op> all = ops(target);
  size_bytes_ -= std::exchange(target.size_bytes, 0);
  target.num_ops = 0;
  for (const Op op : all) {
    if (op.kind != Op::Kind::kCopy) continue;
    const size_t bytes = BytesWritten(op, loops(op));
    ops_[target.first_op + target.num_ops++] = {
        .offset = target.size_bytes, .bytes = bytes, .source = op.source, .kind = op.kind};
    target.size_bytes += bytes;
  }
  size_bytes_ += target.size_bytes;
}

absl::StatusOr<std::byte*> Plan::AddComputed(Output::Kind kind, const Path& path, DType dtype,
                                             ShapeView shape) {
  BW_RETURN_IF_ERROR(AddTensor(kind, path, dtype, shape));
  if (!records_ops()) return nullptr;
  const size_t bytes = targets_.back().size_bytes;
  BW_ASSIGN_OR_RETURN(std::byte * memory, Scratch(bytes));
  Copy(0, memory, bytes);
  return memory;
}

absl::StatusOr<std::byte*> Plan::Scratch(size_t bytes) {
  scratch_bytes_ += bytes;
  if (scratch_bytes_ > options_.max_scratch_bytes) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "converting this batch takes over %d bytes, the most that its session may hold; use "
        "smaller batches, or raise max_buffer_bytes or the server's --max-memory",
        options_.max_scratch_bytes));
  }
  BW_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(bytes));
  return scratch_.emplace_back(std::move(buffer)).data();
}

size_t Plan::Footprint() const {
  return scratch_bytes_ + ops_.capacity() * sizeof(Op) + loops_.capacity() * sizeof(Loop);
}

}  // namespace batchwire
