#pragma once

#include <deque>
#include <functional>
#include <map>

#include "server/batching/limits.h"
#include "server/session/journal.h"
#include "server/session/schema.h"
#include "server/session/sieve.h"

namespace batchwire {

// Checks the producers' samples as they arrive, and merges those of the current epoch into one
// sequence. intake_recovery.cc has what only a resumed session needs.
class Intake {
 public:
  using SkipHandler = std::function<void(uint32_t producer, InvalidSample)>;

  enum class State : uint8_t {
    kOpen,        // The epoch has, or may get, more samples.
    kEpochEnded,  // All its samples have been taken.
    kOver,        // The same, but it had no end: there will be no more, for the reason in end().
  };

  // All references must outlive it. With `names_producers`, errors say whose sample they are about.
  Intake(const Limits& limits, Lengths& lengths, Schema schema, Store& store, Journal& journal,
         bool names_producers, SkipHandler on_skip);

  uint64_t epoch() const { return epoch_; }
  // Set once no more samples are accepted.
  const std::optional<absl::Status>& end() const { return end_; }
  uint64_t num_received() const { return num_received_; }

  const Schema& schema() const { return schema_; }

  // Sets which samples it wants, and where its epoch stands. Until then samples only pile up.
  void Begin(Sieve sieve, const Checkpoint& checkpoint);
  const std::optional<Sieve>& sieve() const { return sieve_; }

  // For an elastic session. Returns the new producer's index.
  uint32_t AddProducer();
  // The same for an index that was given out before the session was resumed, if it isn't open.
  void Reopen(uint32_t producer);
  // Gives out no index below this.
  void Reserve(uint32_t index) { next_index_ = std::max(next_index_, index); }
  uint32_t next_index() const { return next_index_; }
  // Of its next sample. It must not have finished.
  Position PositionOf(uint32_t producer) const { return lanes_.at(producer).next; }

  // `first` must not be beyond the producer's position, and samples before that are dropped.
  void Add(uint32_t producer, Position first, Chunk chunk, absl::Time now);
  // Stands in for samples that could not be read.
  void AddInvalid(uint32_t producer, Position first, size_t count, const absl::Status& reason);
  // Moves the producer on to `position`, over samples that an earlier server released.
  void PassOver(uint32_t producer, Position position);
  void EndEpoch(uint32_t producer);
  void Finish(uint32_t producer);
  // Finishes all producers, or with an error cuts their epoch short. The first error stands.
  void End(absl::Status status);
  // Skips a bad sample if `may_skip`, and otherwise ends the input. Returns whether it skipped.
  bool Reject(uint32_t producer, InvalidSample sample, bool may_skip);
  // Ends the input with `status`, whatever ended it before. Returns how many samples it released.
  size_t Discard(absl::Status status);

  // Up to `count` of the epoch's next samples.
  Items Take(size_t count);
  // Whether that sample has yet to come.
  bool Expects(uint32_t producer, Position position) const;
  // Takes these samples out of turn, or with `only_looks` leaves them. Returns nothing if any is
  // not here.
  std::optional<Items> Pick(uint64_t epoch, const SampleIds& ids, bool only_looks);
  State state() const;
  void NextEpoch();

  // Whether Take waits for this producer's next sample.
  bool Awaits(uint32_t producer) const;
  std::vector<uint32_t> Awaited() const;
  // Whether its next sample could be taken with no more from any other producer.
  bool IsIndependent(uint32_t producer) const;

 private:
  struct Stretch {
    HeldChunk* held;
    size_t begin;
    size_t end;
    bool is_alone = false;
  };
  struct Lane {
    Position next;
    bool is_finished = false;
    std::deque<Stretch> unchecked;
    std::deque<Stretch> accepted;
  };
  using Lanes = std::map<uint32_t, Lane>;

  bool HasEnded(const Lane& lane) const { return lane.is_finished || lane.next.epoch > epoch_; }
  bool HasSample(const Lane& lane) const {
    return !lane.accepted.empty() && lane.accepted.front().held->first.epoch == epoch_;
  }
  bool takes_turns() const { return spec_.order == Order::kDeterministic && !end_; }

  // Does `action` now, or once it has begun.
  void WhenBegun(std::function<void()> action);
  // Takes in the wanted rows from `begin` on, and releases the rest.
  void Sift(HeldChunk& held, size_t begin);
  void CheckArrivals();
  void Check(Lane& lane, Stretch rows);
  // For rows that fit the schema. It adds those that it leaves out to `refused`.
  void Accept(Lane& lane, Stretch rows, std::vector<Stretch>& refused);
  bool Reject(const HeldChunk& held, size_t row, const absl::Status& error, bool may_skip);
  void TakeFrom(Lane& lane, size_t count, Items& items);
  void TakeInTurn(size_t count, Items& items);
  void TakeOldest(size_t count, Items& items);

  const Limits& limits_;
  const Spec& spec_;
  Lengths& lengths_;
  Schema schema_;
  Store& store_;
  Journal& journal_;
  const bool names_producers_;
  const SkipHandler on_skip_;

  std::optional<Sieve> sieve_;
  std::vector<std::function<void()>> postponed_;
  Lanes lanes_;
  uint32_t next_index_ = 0;
  // The first lane from this index on has the next turn.
  uint32_t turn_ = 0;
  size_t num_unchecked_ = 0;
  uint64_t epoch_ = 0;
  // How many epochs some producer has ended, and how many some producer has sent a sample in.
  uint64_t num_epochs_ended_ = 0;
  uint64_t num_epochs_begun_ = 0;
  uint64_t num_received_ = 0;
  std::optional<absl::Status> end_;
};

}  // namespace batchwire
