#include "core/execute/cpu.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/base/far_copy.h"
#include "core/base/parallel.h"
#include "core/base/status_macros.h"
#include "core/tensor/integers.h"

namespace batchwire {
namespace {

constexpr size_t kCpuTileBytes = 128 * kKiB;
// What the CPU's first cache holds.
constexpr size_t kBandBytes = 32 * kKiB;
constexpr size_t kLeastBandRows = 32;
constexpr size_t kPrefetchOps = 3;
constexpr size_t kPrefetchBytes = 2 * kKiB;
// No cache keeps a batch of this size until it is read.
constexpr size_t kLeastFarBatchBytes = 64 * kMiB;
constexpr size_t kLeastFarCopyBytes = 4 * kKiB;
constexpr size_t kLeastMeanStretch = 16 * kKiB;
// A smaller output is copied in less time than a search for its original could take.
constexpr size_t kLeastAdoptedBytes = 32 * kKiB;

void FillBytes(std::byte* target, const Pattern& pattern, size_t bytes) {
  const auto [low, high] = std::bit_cast<std::array<uint64_t, 2>>(pattern);
  if (low == high && low == std::rotl(low, 8)) {
    std::memset(target, static_cast<int>(pattern[0]), bytes);
    return;
  }
  const Pattern local = pattern;  // Known not to alias the target, so it stays in a register.
  constexpr size_t kStep = sizeof(Pattern);
  for (; bytes >= 4 * kStep; bytes -= 4 * kStep) {
    for (int i = 0; i < 4; ++i, target += kStep) std::memcpy(target, local.data(), kStep);
  }
  for (; bytes >= kStep; bytes -= kStep, target += kStep) std::memcpy(target, local.data(), kStep);
  std::memcpy(target, local.data(), bytes);
}

// Writes `bytes` that begin `position` bytes into all that the operation writes.
void WritePiece(const Op& op, size_t position, std::byte* target, size_t bytes) {
  const int64_t first = std::bit_cast<std::array<int64_t, 2>>(op.pattern)[0];
  switch (op.kind) {
    case Op::Kind::kCopy:
      std::memcpy(target, op.source + position, bytes);
      return;
    case Op::Kind::kFill:
      return FillBytes(target, op.pattern, bytes);
    case Op::Kind::kAdd:
      return AddToIntegers(op.source + position, bytes, op.element_size, first, target);
    case Op::Kind::kRamp:
      std::iota(reinterpret_cast<int64_t*>(target), reinterpret_cast<int64_t*>(target + bytes),
                first + static_cast<int64_t>(position / sizeof(int64_t)));
  }
}

// Pieces from kBytes to twice that, for which a call to memcpy would cost many times the moves.
template <size_t kBytes>
void Scatter(const Op& op, size_t position, std::byte* target, Loop loop) {
  const bool copies = op.kind == Op::Kind::kCopy;
  const std::byte* source = copies ? op.source + position : op.pattern.data();
  const size_t step = copies ? op.bytes : 0;
  const size_t tail = op.bytes - kBytes;
  for (size_t i = 0; i < loop.count; ++i, source += step, target += loop.stride) {
    std::memcpy(target, source, kBytes);
    if (tail > 0) std::memcpy(target + tail, source + tail, kBytes);
  }
}

void WritePieces(const Op& op, size_t position, std::byte* target, Loop loop) {
  static constexpr std::array kScatters = {Scatter<1>,  Scatter<2>,  Scatter<4>,  Scatter<8>,
                                           Scatter<16>, Scatter<32>, Scatter<64>, Scatter<128>};
  const size_t power = std::bit_width(op.bytes) - 1;
  if (op.kind == Op::Kind::kCopy ? power < kScatters.size()
                                 : op.kind == Op::Kind::kFill && op.bytes <= sizeof(Pattern))
    return kScatters[power](op, position, target, loop);
  for (size_t i = 0; i < loop.count; ++i)
    WritePiece(op, position + i * op.bytes, target + i * loop.stride, op.bytes);
}

// Writes bytes [begin, end) of all that the operation writes. Both fall between elements.
void RunOp(const Op& op, absl::Span<const Loop> loops, std::byte* output, size_t begin,
           size_t end) {
  if (loops.empty()) {
    WritePiece(op, begin, output + op.offset + begin, end - begin);
    return;
  }
  while (begin < end) {
    const size_t piece = begin / op.bytes;
    const size_t within = begin % op.bytes;
    std::byte* target = output + op.offset + within;
    for (size_t i = loops.size(), rest = piece; i-- > 0; rest /= loops[i].count) {
      target += rest % loops[i].count * loops[i].stride;
    }
    const Loop& inner = loops.back();
    const size_t whole = std::min((end - begin) / op.bytes, inner.count - piece % inner.count);
    if (within == 0 && whole > 0) {
      WritePieces(op, begin, target, {whole, inner.stride});
      begin += whole * op.bytes;
    } else {
      const size_t bytes = std::min(op.bytes - within, end - begin);
      WritePiece(op, begin, target, bytes);
      begin += bytes;
    }
  }
}

// Part of an output: bytes of what its operations write, from `begin` bytes into the first, or if
// it is a band, those rows of all that they write.
struct CpuTile {
  absl::Span<const Op> ops;
  size_t begin;
  size_t size;
  std::byte* output;
  bool is_band = false;
};

// Samples lie scattered, and a short copy ends before the CPU has learnt to fetch ahead for it.
void PrefetchSource(const Op& op, size_t position, size_t bytes) {
  if (op.source == nullptr) return;
  for (size_t at = 0; at < std::min(bytes, kPrefetchBytes); at += 64)
    __builtin_prefetch(op.source + position + at);
}

void RunStretch(const Plan& plan, CpuTile tile) {
  const bool is_far = plan.size_bytes() >= kLeastFarBatchBytes;
  for (; tile.size > 0; tile.ops.remove_prefix(1), tile.begin = 0) {
    if (tile.ops.size() > kPrefetchOps)
      PrefetchSource(tile.ops[kPrefetchOps], 0, tile.ops[kPrefetchOps].bytes);
    const Op& op = tile.ops.front();
    const size_t bytes = std::min(BytesWritten(op, plan.loops(op)) - tile.begin, tile.size);
    if (is_far && op.kind == Op::Kind::kCopy && op.num_loops == 0 && bytes >= kLeastFarCopyBytes) {
      CopyFar(op.source + tile.begin, bytes, tile.output + op.offset + tile.begin);
    } else {
      RunOp(op, plan.loops(op), tile.output, tile.begin, tile.begin + bytes);
    }
    tile.size -= bytes;
  }
}

void RunBand(const Plan& plan, CpuTile tile) {
  for (; !tile.ops.empty(); tile.ops.remove_prefix(1)) {
    if (tile.ops.size() > 1)
      PrefetchSource(tile.ops[1], tile.begin * tile.ops[1].bytes, tile.size * tile.ops[1].bytes);
    const Op& op = tile.ops.front();
    const absl::Span<const Loop> loops = plan.loops(op);
    const Loop rows = loops.back();
    const Loop samples = loops.size() > 1 ? loops.front() : Loop{1, 0};
    for (size_t i = 0; i < samples.count; ++i) {
      WritePieces(op, (i * rows.count + tile.begin) * op.bytes,
                  tile.output + op.offset + i * samples.stride + tile.begin * rows.stride,
                  {tile.size, rows.stride});
    }
  }
}

// Where samples are joined on an inner axis, each has a piece in every row of the output. Sample by
// sample, that would pass over all of it many times. Returns false for any other output.
bool AppendBands(const Plan& plan, absl::Span<const Op> ops, std::byte* output,
                 std::vector<CpuTile>& tiles) {
  if (ops.front().num_loops == 0) return false;
  const Loop rows = plan.loops(ops.front()).back();
  const size_t band = std::max(kBandBytes / std::max<size_t>(rows.stride, 1), kLeastBandRows);
  const auto is_interleaved = [&](const Op& op) {
    const absl::Span<const Loop> loops = plan.loops(op);
    return !loops.empty() && loops.size() <= 2 && loops.back().count == rows.count &&
           loops.back().stride == rows.stride && op.offset < rows.stride;
  };
  if (rows.count < 4 * band || !std::ranges::all_of(ops, is_interleaved)) return false;
  for (size_t row = 0; row < rows.count; row += band)
    tiles.push_back({ops, row, std::min(band, rows.count - row), output, true});
  return true;
}

// Operations write whole elements, and a tile's size is a multiple of every element's.
void AppendStretches(const Plan& plan, const Plan::Target& target, std::byte* output,
                     std::vector<CpuTile>& tiles) {
  absl::Span<const Op> ops = plan.ops(target);
  for (size_t op_start = 0, tile_start = 0; tile_start < target.size_bytes; ops.remove_prefix(1)) {
    const size_t op_end = op_start + BytesWritten(ops.front(), plan.loops(ops.front()));
    for (; tile_start < op_end; tile_start += kCpuTileBytes) {
      tiles.push_back({ops, tile_start - op_start,
                       std::min(kCpuTileBytes, target.size_bytes - tile_start), output});
    }
    op_start = op_end;
  }
}

// The plan's scratch buffer that the output would be a copy of, such as a converted field's.
const Buffer* FindOriginal(const Plan& plan, const Plan::Target& target) {
  const absl::Span<const Op> ops = plan.ops(target);
  if (target.size_bytes < kLeastAdoptedBytes) return nullptr;
  const absl::Span<const Buffer> scratch = plan.scratch();
  const auto found = std::ranges::find(scratch, ops.front().source, &Buffer::data);
  const auto copies_it = [&](const Op& op) {
    return op.kind == Op::Kind::kCopy && op.num_loops == 0 &&
           op.source == found->data() + op.offset;
  };
  return found != scratch.end() && found->size() == target.size_bytes &&
                 std::ranges::all_of(ops, copies_it)
             ? found
             : nullptr;
}

}  // namespace

void Execute(const Plan& plan, absl::Span<std::byte* const> destinations) {
  std::vector<CpuTile> tiles;
  tiles.reserve(destinations.size());
  size_t total = 0;
  for (size_t i = 0; i < destinations.size(); ++i) {
    const Plan::Target& target = plan.targets()[i];
    if (destinations[i] == nullptr || target.size_bytes == 0) continue;
    total += target.size_bytes;
    if (!AppendBands(plan, plan.ops(target), destinations[i], tiles))
      AppendStretches(plan, target, destinations[i], tiles);
  }
  ParallelFor(tiles.size(), total,
              [&](size_t i) { (tiles[i].is_band ? RunBand : RunStretch)(plan, tiles[i]); });
}

absl::StatusOr<std::vector<Output>> Execute(Plan& plan, Allocator allocate) {
  std::vector<Output> outputs;
  std::vector<std::byte*> destinations;
  std::vector<const Buffer*> taken;
  outputs.reserve(plan.targets().size());
  destinations.reserve(plan.targets().size());
  for (Plan::Target& target : plan.targets()) {
    Column& values = outputs.emplace_back(std::move(target.output)).values;
    const Buffer* original = allocate == nullptr ? FindOriginal(plan, target) : nullptr;
    if (original != nullptr && !std::ranges::contains(taken, original)) {
      values.Attach(*taken.emplace_back(original));
      destinations.push_back(nullptr);
      continue;
    }
    BW_ASSIGN_OR_RETURN(Buffer buffer,
                        (allocate != nullptr ? allocate : Buffer::Allocate)(target.size_bytes));
    destinations.push_back(buffer.data());
    values.Attach(std::move(buffer));
  }
  Execute(plan, destinations);
  return outputs;
}

std::optional<std::vector<absl::Span<const std::byte>>> AsStretches(const Plan& plan,
                                                                    const Plan::Target& target) {
  if (target.size_bytes < target.num_ops * kLeastMeanStretch) return std::nullopt;
  std::vector<absl::Span<const std::byte>> stretches;
  size_t offset = 0;
  for (const Op& op : plan.ops(target)) {
    if (op.kind != Op::Kind::kCopy || op.num_loops > 0 || op.offset != offset) return std::nullopt;
    stretches.emplace_back(op.source, op.bytes);
    offset += op.bytes;
  }
  return stretches;
}

}  // namespace batchwire
