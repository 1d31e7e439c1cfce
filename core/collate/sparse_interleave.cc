// Below, a line is a row, or a column if that is the major axis.

#include "core/collate/sparse_interleave.h"

#include "core/base/status_macros.h"

namespace batchwire {
namespace {

// Calls `visit(line, begin, end)` with the entries of each line that may have any.
void ForEachLine(const SparseMatrix& matrix, size_t major, auto visit) {
  if (!matrix[IndexPart(major)]) {
    const Indices pointers = *matrix[PointerPart(major)];
    for (int64_t line = 0; line < matrix.size[major]; ++line) {
      if (pointers[line] < pointers[line + 1]) visit(line, pointers[line], pointers[line + 1]);
    }
    return;
  }
  const Indices lines = *matrix[IndexPart(major)];
  for (size_t begin = 0, end = 0; begin < lines.size; begin = end) {
    while (end < lines.size && lines[end] == lines[begin]) ++end;
    visit(lines[begin], begin, end);
  }
}

// Numbers the lines. In a very sparse result it numbers only those that have entries, as a count
// for each of the others would take memory out of all proportion.
class Lines {
 public:
  Lines(absl::Span<const SparseMatrix> matrices, size_t major, const SparseMatrix& all)
      : has_all_(std::cmp_less_equal(all.size[major], 8 * all.num_entries)),
        size_(all.size[major]) {
    if (has_all_) return;
    for (const SparseMatrix& matrix : matrices)
      ForEachLine(matrix, major, [&](int64_t line, size_t, size_t) { used_.push_back(line); });
    std::ranges::sort(used_);
    used_.erase(std::ranges::unique(used_).begin(), used_.end());
    size_ = used_.size();
  }

  bool has_all() const { return has_all_; }
  size_t size() const { return size_; }
  int64_t At(size_t number) const { return used_[number]; }
  size_t NumberOf(int64_t line) const {
    return has_all_ ? line : std::ranges::lower_bound(used_, line) - used_.begin();
  }

 private:
  bool has_all_;
  size_t size_;
  std::vector<int64_t> used_;
};

template <typename T>
absl::StatusOr<T*> ScratchOf(size_t count, Plan& plan) {
  BW_ASSIGN_OR_RETURN(std::byte * memory, plan.Scratch(count * sizeof(T)));
  return reinterpret_cast<T*>(memory);
}

}  // namespace

absl::Status InterleaveEntries(absl::Span<const SparseMatrix> matrices, size_t major,
                               SparseMatrix& all, Plan& plan) {
  const Lines lines(matrices, major, all);
  std::vector<int64_t> counts(lines.size());
  for (const SparseMatrix& matrix : matrices) {
    ForEachLine(matrix, major, [&](int64_t line, size_t begin, size_t end) {
      counts[lines.NumberOf(line)] += static_cast<int64_t>(end - begin);
    });
  }
  std::vector<int64_t> next = Offsets(counts);

  const size_t num_majors = lines.has_all() ? next.size() : all.num_entries;
  BW_ASSIGN_OR_RETURN(int64_t* majors, ScratchOf<int64_t>(num_majors, plan));
  BW_ASSIGN_OR_RETURN(int64_t* minors, ScratchOf<int64_t>(all.num_entries, plan));
  BW_ASSIGN_OR_RETURN(std::byte * values, plan.Scratch(all.num_entries * all.entry_bytes));
  all[lines.has_all() ? PointerPart(major) : IndexPart(major)] = {
      reinterpret_cast<std::byte*>(majors), num_majors};
  all[IndexPart(1 - major)] = {reinterpret_cast<std::byte*>(minors), all.num_entries};
  all.values = values;
  if (lines.has_all()) std::ranges::copy(next, majors);
  for (size_t i = 0; !lines.has_all() && i < lines.size(); ++i)
    std::fill_n(majors + next[i], counts[i], lines.At(i));

  VisitEntrySize(all.entry_bytes, [&](auto bytes) {
    int64_t shift = 0;
    for (const SparseMatrix& matrix : matrices) {
      const Indices own = *matrix[IndexPart(1 - major)];
      const std::byte* own_values = matrix.values;
      ForEachLine(matrix, major, [&, shift](int64_t line, size_t begin, size_t end) {
        int64_t& cursor = next[lines.NumberOf(line)];
        size_t place = std::exchange(cursor, cursor + static_cast<int64_t>(end - begin));
        for (size_t i = begin; i < end; ++i, ++place) {
          minors[place] = own[i] + shift;
          if (bytes > 0) std::memcpy(values + place * bytes, own_values + i * bytes, bytes);
        }
      });
      shift += matrix.size[1 - major];
    }
  });
  return absl::OkStatus();
}

}  // namespace batchwire
