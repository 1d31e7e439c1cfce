#include "server/session/size_limits.h"

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"

namespace batchwire {
namespace {

// Whether any of the chunk's samples could be over a limit. It costs next to nothing.
bool MayExceed(const SizeLimits& limits, const Chunk& chunk) {
  size_t bytes = 0;
  for (const Column& column : chunk.columns) {
    bytes += column.buffer.size();
    if (column.path.segments().size() > limits.nesting ||
        (limits.rank < kMaxRank &&
         std::ranges::any_of(column.runs, [&](const Run& run) { return run.rank > limits.rank; })))
      return true;
  }
  return bytes > limits.sample_bytes || chunk.columns.size() > limits.fields ||
         chunk.metadata.buffer.size() > limits.metadata_bytes;
}

absl::Status CheckSample(const SizeLimits& limits, const Chunk& chunk, size_t row) {
  const auto check = [&](const Path& path, size_t count, const char* unit, size_t limit,
                         const char* flag) {
    if (count <= limit) return absl::OkStatus();
    return SampleError(chunk.ids.SequenceAt(row), path,
                       absl::StrCat("it has ", count, " ", unit, ", but the server's --", flag,
                                    " is ", limit, "; raise that, or send fewer"));
  };
  size_t bytes = 0;
  size_t fields = 0;
  for (const Column& column : chunk.columns) {
    const TensorView value = column[row];
    if (value.dtype == DType::kAbsent) continue;
    BW_RETURN_IF_ERROR(check(column.path, value.shape.size(), "axes", limits.rank, "max-rank"));
    BW_RETURN_IF_ERROR(check(column.path, column.path.segments().size(), "levels of nesting",
                             limits.nesting, "max-nesting"));
    bytes += value.size_bytes();
    ++fields;
  }
  BW_RETURN_IF_ERROR(check({}, fields, "fields", limits.fields, "max-fields"));
  BW_RETURN_IF_ERROR(check({}, bytes, "bytes", limits.sample_bytes, "max-sample"));
  return check({}, chunk.metadata.runs.empty() ? 0 : chunk.metadata[row].size_bytes(),
               "bytes of metadata", limits.metadata_bytes, "max-metadata");
}

}  // namespace

absl::Status SizeLimits::CheckSamples(const ChunkSlice& samples) const {
  if (!MayExceed(*this, *samples.chunk)) return absl::OkStatus();
  for (size_t row = samples.begin; row < samples.end; ++row)
    BW_RETURN_IF_ERROR(CheckSample(*this, *samples.chunk, row));
  return absl::OkStatus();
}

absl::Status SizeLimits::CheckBatch(size_t bytes) const {
  if (bytes <= batch_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("a batch would have ", bytes,
                                                   " bytes, padding included, but the server's "
                                                   "--max-batch is ",
                                                   batch_bytes,
                                                   "; raise that, or set max_bytes below it"));
}

}  // namespace batchwire
