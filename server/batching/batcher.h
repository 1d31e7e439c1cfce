#pragma once

#include <deque>

#include "server/batching/buckets.h"
#include "server/batching/shuffle.h"

namespace batchwire {

// Turns one epoch's samples into steps: through the shuffle buffer, into buckets, and out in whole
// rounds of `steps_multiple_of`. Under tail="keep" it holds the last steps back until enough
// samples follow for the tail to come out even.
//
// It looks for steps after each portion of samples, whose size depends only on the samples before.
// So, but for Poll and Relieve, the steps don't depend on how the samples were handed in.
class Batcher {
 public:
  // `limits` and `store` must outlive it. Steps that leave early are within `early_bytes` a batch.
  Batcher(const Limits& limits, size_t early_bytes, Store& store, Position first_step);

  // How many samples complete the portion.
  size_t appetite() const { return portion_left_; }
  // Takes at most that many.
  void Add(Items items);
  // For when no more samples are at hand: looks without the whole portion, and obeys max_wait.
  void Poll(absl::Time now);
  // When Poll may find a step with no more samples.
  absl::Time NextDeadline() const;
  // For when memory is short: goes a little towards a step, and returns false if it may not.
  bool Relieve();
  // Ends the epoch. Where the tail can't be kept, the error says so, and the rest is dropped.
  absl::Status End();

  bool has_step() const { return !ready_.empty(); }
  const Draft& front() const { return ready_.front(); }
  // Its samples are then the caller's to release.
  Draft Pop();
  // How many of the epoch's steps come before the front one.
  uint64_t num_steps() const { return num_steps_; }
  // Samples that tail="drop", or a failure, left out since the last call.
  uint64_t TakeDropped() { return std::exchange(num_dropped_, 0); }
  // The tickets of all that were left out.
  std::vector<Ticket> TakeTickets() { return std::exchange(dropped_tickets_, {}); }

  // Releases a sample of the front step, and with `and_later` drops all that follow it. The other
  // samples wait for steps anew, so an End must be repeated.
  void Remove(uint64_t ordinal, bool and_later);

 private:
  void Pool(Items items);
  void Look();
  void DrainShuffle();
  bool Force(Buckets::Choice choice, Urge urge, const Limits& limits);
  void ReleaseSafeRounds();
  // Moves whole rounds from held_ to ready_, as far as `count` steps go.
  void Release(size_t count);
  void Drop(ItemSpan items);
  void MeetDeadline(absl::Time cutoff);
  absl::Time OldestHeld() const;
  void EndByDropping();
  absl::Status EndByKeeping();
  size_t num_released() const { return num_steps_ + ready_.size(); }

  const Limits& limits_;
  const Limits early_limits_;
  const Spec& spec_;
  Store& store_;

  Shuffle shuffle_;
  Buckets buckets_;
  std::deque<Draft> held_;
  std::deque<Draft> ready_;

  uint64_t next_ordinal_ = 0;
  uint64_t num_steps_;
  uint64_t num_dropped_ = 0;
  std::vector<Ticket> dropped_tickets_;
  size_t portion_left_ = 0;
  // Whether samples have come since the last look, and when one may come before the portion's end.
  bool has_unseen_ = false;
  absl::Time next_early_look_ = absl::InfinitePast();
  // Samples are overdue, but too few for a round.
  bool lacks_samples_ = false;
};

}  // namespace batchwire
