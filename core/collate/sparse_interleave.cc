// Below, a line is a row, or a column if that is the major axis.

#include "core/collate/sparse_interleave.h"

#include <ranges>

#include "core/base/parallel.h"
#include "core/base/status_macros.h"

namespace batchwire {
namespace {

// The entries of a band of lines stay in the CPU's caches while each sample adds its own.
constexpr size_t kBandEntries = 8192;
// Each band searches each sample.
constexpr size_t kLeastBandEntriesPerSample = 64;

size_t EntriesBefore(const SparseMatrix& matrix, size_t major, int64_t line) {
  if (matrix[PointerPart(major)])
    return (*matrix[PointerPart(major)])[std::min(line, matrix.size[major])];
  const Indices lines = *matrix[IndexPart(major)];
  const auto places = std::views::iota(size_t{0}, lines.size);
  return std::ranges::partition_point(places, [=](size_t i) { return lines[i] < line; }) -
         places.begin();
}

// Calls `visit(line, begin, end)` with the entries of each line in [first, limit) that has any.
void ForEachLine(const SparseMatrix& matrix, size_t major, int64_t first, int64_t limit,
                 auto visit) {
  if (matrix[PointerPart(major)]) {
    const Indices pointers = *matrix[PointerPart(major)];
    limit = std::min(limit, matrix.size[major]);
    for (int64_t line = first; line < limit; ++line) {
      if (pointers[line] < pointers[line + 1]) visit(line, pointers[line], pointers[line + 1]);
    }
    return;
  }
  const Indices lines = *matrix[IndexPart(major)];
  const size_t last = EntriesBefore(matrix, major, limit);
  for (size_t begin = EntriesBefore(matrix, major, first), end = begin; begin < last; begin = end) {
    while (end < last && lines[end] == lines[begin]) ++end;
    visit(lines[begin], begin, end);
  }
}

// Numbers the lines. In a very sparse result it numbers only those that have entries.
class Lines {
 public:
  Lines(absl::Span<const SparseMatrix> matrices, size_t major, const SparseMatrix& all)
      : has_all_(!IsVerySparse(all.size[major], all.num_entries)), size_(all.size[major]) {
    if (has_all_) return;
    for (const SparseMatrix& matrix : matrices) {
      ForEachLine(matrix, major, 0, all.size[major],
                  [&](int64_t line, size_t, size_t) { used_.push_back(line); });
    }
    std::ranges::sort(used_);
    used_.erase(std::ranges::unique(used_).begin(), used_.end());
    size_ = used_.size();
    used_.push_back(all.size[major]);
  }

  bool has_all() const { return has_all_; }
  size_t size() const { return size_; }
  // For size(), it is beyond all lines.
  int64_t At(size_t number) const {
    return has_all_ ? static_cast<int64_t>(number) : used_[number];
  }
  size_t NumberOf(int64_t line) const {
    return has_all_ ? line : std::ranges::lower_bound(used_, line) - used_.begin();
  }

 private:
  bool has_all_;
  size_t size_;
  std::vector<int64_t> used_;
};

template <typename Index>
struct Interleaver {
  // Writes the lines whose numbers are in [first, limit).
  void WriteBand(size_t first, size_t limit) const {
    std::vector<int64_t> next = StartsOf(first, limit);
    for (size_t i = 0; i < limit - first; ++i) {
      if (lines.has_all()) {
        majors[first + i] = static_cast<Index>(next[i]);
      } else {
        std::fill(majors + next[i], majors + next[i + 1], static_cast<Index>(lines.At(first + i)));
      }
    }
    VisitEntrySize(entry_bytes, [&](auto bytes) {
      int64_t shift = 0;
      for (const SparseMatrix& matrix : matrices) {
        const auto move = [&, shift, minors = minors, values = values, from = matrix.values,
                           own = *matrix[IndexPart(1 - major)]](int64_t line, size_t begin,
                                                                size_t end) {
          int64_t& cursor = next[lines.NumberOf(line) - first];
          size_t place = std::exchange(cursor, cursor + static_cast<int64_t>(end - begin));
          for (size_t i = begin; i < end; ++i, ++place) {
            minors[place] = static_cast<Index>(own[i] + shift);
            if (bytes > 0) std::memcpy(values + place * bytes, from + i * bytes, bytes);
          }
        };
        ForEachLine(matrix, major, lines.At(first), lines.At(limit), move);
        shift += matrix.size[1 - major];
      }
    });
  }

  // Where each of those lines starts in the result, and where the last ends.
  std::vector<int64_t> StartsOf(size_t first, size_t limit) const {
    std::vector<int64_t> starts(limit - first + 1);
    for (const SparseMatrix& matrix : matrices) {
      starts[0] += static_cast<int64_t>(EntriesBefore(matrix, major, lines.At(first)));
      ForEachLine(matrix, major, lines.At(first), lines.At(limit),
                  [&](int64_t line, size_t begin, size_t end) {
                    starts[lines.NumberOf(line) - first + 1] += static_cast<int64_t>(end - begin);
                  });
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    return starts;
  }

  absl::Span<const SparseMatrix> matrices;
  size_t major;
  const Lines& lines;
  Index* majors;  // Pointers if all lines are numbered, or else indices.
  Index* minors;
  std::byte* values;
  size_t entry_bytes;
};

template <typename Index>
absl::Status InterleaveAs(absl::Span<const SparseMatrix> matrices, size_t major, SparseMatrix& all,
                          Plan& plan) {
  const Lines lines(matrices, major, all);
  const size_t entries = all.num_entries;
  BW_ASSIGN_OR_RETURN(const absl::Span<Index> majors,
                      lines.has_all()
                          ? all.Allocate<Index>(PointerPart(major), lines.size() + 1, plan)
                          : all.Allocate<Index>(IndexPart(major), entries, plan));
  BW_ASSIGN_OR_RETURN(const absl::Span<Index> minors,
                      all.Allocate<Index>(IndexPart(1 - major), entries, plan));
  BW_ASSIGN_OR_RETURN(std::byte * values, plan.Scratch(entries * all.entry_bytes));
  all.values = values;
  if (lines.has_all()) majors.back() = static_cast<Index>(entries);

  const Interleaver<Index> interleaver{matrices,      major,  lines,          majors.data(),
                                       minors.data(), values, all.entry_bytes};
  const size_t band_entries = std::max(kBandEntries, kLeastBandEntriesPerSample * matrices.size());
  const size_t band = lines.size() / (entries / band_entries + 1) + 1;
  ParallelFor(
      (lines.size() + band - 1) / band, entries * (sizeof(int64_t) + all.entry_bytes),
      [&](size_t i) { interleaver.WriteBand(i * band, std::min((i + 1) * band, lines.size())); });
  return absl::OkStatus();
}

}  // namespace

absl::Status InterleaveEntries(absl::Span<const SparseMatrix> matrices, size_t major,
                               SparseMatrix& all, Plan& plan) {
  return VisitIndexType(all.index_dtype, [&]<typename Index>(Index) {
    return InterleaveAs<Index>(matrices, major, all, plan);
  });
}

}  // namespace batchwire
