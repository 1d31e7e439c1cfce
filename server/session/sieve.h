#pragma once

#include <map>

#include "core/progress/history.h"

namespace batchwire {

// Tells which samples a resumed session still wants.
class Sieve {
 public:
  // Those of the history's records, and all that it hasn't settled.
  explicit Sieve(const History& history);

  Position FirstWanted(uint32_t producer) const;
  SequenceSet::Spans Wanted(uint32_t producer, uint64_t epoch, SequenceSet::Span span) const;
  // Whether all of the producer's samples are wanted, from its very first.
  bool WantsAll(uint32_t producer) const;

 private:
  uint64_t last_epoch_;
  // By producer and epoch. With no entry, nothing is wanted before the last epoch, and all after.
  std::map<std::pair<uint32_t, uint64_t>, SequenceSet> unwanted_;
};

}  // namespace batchwire
