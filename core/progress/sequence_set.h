#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace batchwire {

// All numbers below a watermark, but for exceptions. It is small while numbers are added roughly in
// order: after 0, 1, 2 and 5 the watermark is 6, and the exceptions are 3 and 4.
class SequenceSet {
 public:
  struct Span {
    bool operator==(const Span&) const = default;

    uint64_t begin = 0;
    uint64_t end = 0;
  };
  using Spans = absl::InlinedVector<Span, 1>;

  SequenceSet() = default;
  // The exceptions must be below the watermark.
  explicit SequenceSet(uint64_t watermark, absl::Span<const uint64_t> exceptions = {});

  bool operator==(const SequenceSet&) const = default;

  uint64_t watermark() const { return watermark_; }
  // In ascending order.
  std::vector<uint64_t> Exceptions() const;
  uint64_t FirstMissing() const;
  bool Contains(uint64_t number) const { return Missing({number, number + 1}).empty(); }
  // The parts of `span` that aren't in the set, in order.
  Spans Missing(Span span) const;

  // It takes time in proportion to the exceptions that it makes or may remove.
  void Add(Span span);
  // For numbers below the watermark.
  void Remove(Span span);

 private:
  uint64_t watermark_ = 0;
  // Bit b of word w stands for the exception 64 w + b. No word is 0.
  absl::btree_map<uint64_t, uint64_t> words_;
};

}  // namespace batchwire
