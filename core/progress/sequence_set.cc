#include "core/progress/sequence_set.h"

#include <bit>

namespace batchwire {
namespace {

// The bits of `word` that lie in `span`, which must overlap it.
uint64_t MaskOf(SequenceSet::Span span, uint64_t word) {
  const uint64_t first = word * 64;
  const uint64_t from_begin = UINT64_MAX << (std::max(span.begin, first) - first);
  return span.end - first >= 64 ? from_begin : from_begin & ~(UINT64_MAX << (span.end - first));
}

}  // namespace

SequenceSet::SequenceSet(uint64_t watermark, absl::Span<const uint64_t> exceptions)
    : watermark_(watermark) {
  for (const uint64_t number : exceptions) Remove({number, number + 1});
}

std::vector<uint64_t> SequenceSet::Exceptions() const {
  std::vector<uint64_t> numbers;
  for (const Span span : Missing({0, watermark_})) {
    for (uint64_t number = span.begin; number < span.end; ++number) numbers.push_back(number);
  }
  return numbers;
}

uint64_t SequenceSet::FirstMissing() const {
  if (words_.empty()) return watermark_;
  return words_.begin()->first * 64 + std::countr_zero(words_.begin()->second);
}

SequenceSet::Spans SequenceSet::Missing(Span span) const {
  Spans spans;
  if (span.begin >= span.end) return spans;
  const auto append = [&](Span more) {
    if (spans.empty() || spans.back().end != more.begin) spans.push_back(more);
    spans.back().end = more.end;
  };
  for (auto word = words_.lower_bound(span.begin / 64);
       word != words_.end() && word->first * 64 < span.end; ++word) {
    for (uint64_t bits = word->second & MaskOf(span, word->first); bits != 0; bits &= bits - 1) {
      const uint64_t number = word->first * 64 + std::countr_zero(bits);
      append({number, number + 1});
    }
  }
  if (span.end > watermark_) append({std::max(span.begin, watermark_), span.end});
  return spans;
}

void SequenceSet::Add(Span span) {
  if (span.begin >= span.end) return;
  if (span.begin >= watermark_) return Remove({std::exchange(watermark_, span.end), span.begin});
  watermark_ = std::max(watermark_, span.end);
  for (auto word = words_.lower_bound(span.begin / 64);
       word != words_.end() && word->first * 64 < span.end;) {
    word->second &= ~MaskOf(span, word->first);
    word = word->second == 0 ? words_.erase(word) : std::next(word);
  }
}

void SequenceSet::Remove(Span span) {
  if (span.begin >= span.end) return;
  for (uint64_t word = span.begin / 64; word <= (span.end - 1) / 64; ++word)
    words_[word] |= MaskOf(span, word);
}

}  // namespace batchwire
