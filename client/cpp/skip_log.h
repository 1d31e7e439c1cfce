#pragma once

#include <vector>

#include "core/collate/spec.h"
#include "core/tensor/sample_ids.h"

namespace batchwire {

// A producer's skipped samples, each once, however many servers have seen them.
class SkipLog {
 public:
  // The first 1,000 reports.
  const std::vector<InvalidSample>& reports() const { return reports_; }
  uint64_t count() const { return earlier_count_ + count_ - std::min(count_, num_repeated_); }

  void Add(InvalidSample report) {
    const Position first{report.epoch, report.sequence};
    count_ += report.count;
    if (first < earlier_end_) {
      num_repeated_ += report.count;
      return;
    }
    end_ = std::max(end_, {first.epoch, first.index + report.count});
    if (reports_.size() < kMostKept) reports_.push_back(std::move(report));
  }
  // Takes this server's own count, which has those too that it could not report.
  void Correct(uint64_t count) { count_ = count; }
  // Another server takes over, and may report samples again.
  void ChangeServer() {
    earlier_count_ = count();
    earlier_end_ = end_;
    count_ = num_repeated_ = 0;
  }

 private:
  static constexpr size_t kMostKept = 1000;

  std::vector<InvalidSample> reports_;
  // After the last that was reported.
  Position end_;
  // Of this server's.
  uint64_t count_ = 0;
  uint64_t num_repeated_ = 0;
  // As of the end of the earlier servers.
  Position earlier_end_;
  uint64_t earlier_count_ = 0;
};

}  // namespace batchwire
