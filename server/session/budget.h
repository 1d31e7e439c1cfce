#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/mutex.h"

namespace batchwire {

// The memory that a server's sessions and calls share. Thread-safe.
//
// Each may hold at most eight times what it leaves free, so however many are stalled, there is room
// for one more that is smaller.
class Budget {
 public:
  // One share. Its methods are for one thread at a time.
  class Account {
   public:
    enum class Answer : uint8_t {
      kGranted,
      kLater,  // Others may free enough.
      kNever,  // Waiting won't help.
    };

    explicit Account(Budget& budget) : budget_(budget) {}
    Account(const Account&) = delete;
    Account& operator=(const Account&) = delete;
    ~Account() { Update(0); }

    // Asks to hold `bytes` in all. Until it may, its owner frees nothing.
    Answer Request(size_t bytes);
    // The same, for memory that its owner could do without: all accounts must then hold no more
    // than `share` of the capacity.
    bool RequestSpare(size_t bytes, double share);
    // The same, for memory that is held for the account's whole life.
    bool RequestForGood(size_t bytes);
    // Records that it holds `bytes`.
    void Update(size_t bytes);

   private:
    bool Allows(size_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(budget_.mutex_);
    void Set(size_t bytes, bool is_stuck) ABSL_EXCLUSIVE_LOCKS_REQUIRED(budget_.mutex_);

    Budget& budget_;
    size_t bytes_ = 0;
    bool is_stuck_ = false;
  };

  explicit Budget(size_t capacity) : capacity_(capacity) {}

  size_t capacity() const { return capacity_; }
  size_t used_bytes() {
    const MutexLock lock(mutex_);
    return used_bytes_;
  }
  // The most that one may hold while the others hold `bytes`.
  size_t ShareBeside(size_t bytes) const {
    return bytes < capacity_ ? (capacity_ - bytes) / 9 * 8 : 0;
  }

 private:
  const size_t capacity_;
  Mutex mutex_;
  size_t used_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t stuck_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace batchwire
