#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "server/session/activity.h"
#include "server/session/pipeline.h"
#include "server/session/reunion.h"
#include "server/session/roster.h"

namespace batchwire {

// session.proto's SessionStatus describes the fields.
struct SessionStatus {
  enum class State : uint8_t { kRunning = 1, kDraining, kFinished, kFailed };

  State state = State::kRunning;
  std::string error;
  Position position;
  size_t producers = 0;
  size_t consumers = 0;
  uint64_t received = 0;
  Summary summary;
  Activity::Rates rates;
  size_t buffered_samples = 0;
  size_t buffered_bytes = 0;
  size_t max_buffer_bytes = 0;
  double padding = 0;
  std::vector<uint32_t> awaited_producers;
  std::vector<uint32_t> awaited_ranks;
  std::string waiting_for;
};

// Turns producers' samples into consumers' batches. It does no I/O and has no threads or clock: the
// caller reports events and the time, and is told through Applicant::wake when a member should ask
// again. Not thread-safe.
class Session {
 public:
  struct Options {
    // How long it waits for a member that is gone, or for memory that other sessions hold.
    absl::Duration grace = absl::Minutes(5);
    // How much it takes in beyond what the next step needs.
    size_t read_ahead_bytes = 0;
    // Errors then name the producer too.
    bool is_named = false;
    // It fails if no sample comes in or goes out for this long.
    absl::Duration max_idle = absl::InfiniteDuration();
    SizeLimits size_limits = {};
    // Is told how many samples are skipped. It must not use the session.
    std::function<void(size_t)> count_skipped = [](size_t) {};
  };

  // What a session goes on from.
  struct Past {
    Checkpoint resume;
    // It began at `resume` on a server that is gone, and its members know how far it came.
    bool is_recovered = false;
  };

  // Where a member is to start.
  struct Place {
    uint32_t index = 0;
    Position position;
    // As in Welcome.
    bool inherits = false;
    std::optional<Checkpoint> checkpoint = {};
  };

  struct EpochEnd {
    History::Record record;
  };
  // What a consumer is to do: wait, plan a step and give the result to Complete, send a batch or
  // the end of an epoch, or end its call.
  using Turn = std::variant<std::monostate, StepOrder, PlannedBatch, EpochEnd, absl::Status>;

  // `budget` must outlive it.
  static absl::StatusOr<std::unique_ptr<Session>> Create(Spec spec, Budget& budget, Options options,
                                                         absl::Time now,
                                                         const Past& past = {{}, false});

  const Spec& spec() const { return spec_; }
  // The size of chunks that lets each producer have several in the buffer.
  size_t chunk_bytes() const;
  Summary summary() const;
  SessionStatus::State state() const;
  SessionStatus Status(absl::Time now);
  size_t held_bytes() const { return pipeline_.held_bytes() + reserved_bytes_; }
  // Whether it has ended for every consumer, and no call uses it.
  bool IsSpent() const;
  // Whether it has failed or lacks a rank that it had, and none is connected.
  bool IsAbandoned() const;
  // Whether it holds samples that no consumer has.
  bool HasBacklog() const {
    return pipeline_.store().num_samples() + pipeline_.outbox().size() > 0;
  }
  // All consumers have acknowledged the steps before this.
  Position retired() const { return pipeline_.outbox().retired(); }
  // Since when it has had no members, or InfiniteFuture.
  absl::Time idle_since() const { return idle_since_; }

  // For a producer, from its join until it leaves.

  // Until this is true, it must ask again instead of joining.
  bool MayJoinProducer(const Applicant& applicant, bool returns) const;
  absl::StatusOr<Place> JoinProducer(Applicant applicant, absl::Time now,
                                     const std::optional<Recollection>& recollection = {});
  // Asks for room for its next message, and returns whether it has it. It keeps its place in line.
  absl::StatusOr<bool> Admit(uint32_t producer, size_t bytes, absl::Time now);
  // What to ask Admit for before Add.
  size_t CostOf(const Chunk& chunk) const { return pipeline_.store().CostOf(chunk); }
  // Adds `count` samples, or what is wrong with them, and gives up the room that is left over.
  // These four return why the producer can't go on.
  absl::Status Add(uint32_t producer, Position first, size_t count, absl::StatusOr<Chunk> chunk,
                   absl::Time now);
  absl::Status EndEpoch(uint32_t producer, Position position, absl::Time now);
  absl::Status Flush(uint32_t producer, Position position, absl::Time now);
  absl::Status FinishProducer(uint32_t producer, Position position, absl::Time now);
  void AbortProducer(uint32_t producer, const std::string& reason, absl::Time now);
  // If it hasn't finished, that fails the session: at once, or if it is resumable after the grace.
  void LeaveProducer(uint32_t producer, absl::Time now);

  std::optional<InvalidSample> TakeSkipped(uint32_t producer);
  uint64_t NumSkipped(uint32_t producer) const { return producers_.at(producer).num_skipped; }
  std::optional<Release> TakeRelease(uint32_t producer);
  // Whether it has finished, and no server will need its samples again. It may not have joined.
  bool IsDismissed(uint32_t producer) const;
  // Why no producer can go on, or OK.
  absl::Status input_error() const { return pipeline_.intake().end().value_or(absl::OkStatus()); }

  // For a consumer, likewise.

  // The place's index is the consumer's number, which tells its rank and its replica.
  bool MayJoinConsumer(const Applicant& applicant) const {
    return consumer_roster_.Evict(applicant.instance);
  }
  absl::StatusOr<Place> JoinConsumer(Applicant applicant, absl::Time now,
                                     std::optional<Recollection> recollection = {});
  Turn Next(uint32_t consumer, absl::Time now);
  // Whether nothing is left for it but the end.
  bool IsOverFor(uint32_t consumer) const;
  void Complete(StepOrder::Result result, absl::Time now);
  // Covers all that it was given before `position`.
  void Acknowledge(uint32_t consumer, Position position, absl::Time now);
  // Before its end, that fails the session: after the grace if it is resumable.
  void LeaveConsumer(uint32_t consumer, bool said_so, absl::Time now);

  // If it is lasting, and has not been given the latest.
  std::optional<Roll> TakeRoll(uint32_t consumer);
  void AcknowledgeRoll(uint32_t consumer, uint64_t version);

  // For the whole session.

  uint64_t roll_version() const { return roll_version_; }
  // Whether every lasting consumer has that roll, and so could tell another server.
  bool IsRollKnown(uint64_t version) const;

  // Ends the input, though with OK only once no producer is lost. What was accepted still leaves,
  // and then consumers get `status`.
  void Finish(absl::Status status, absl::Time now);
  // Discards everything. Every member gets `status` at once.
  void Fail(absl::Status status, absl::Time now);
  // For the producer or the consumer of that instance, which gives up.
  absl::Status Abort(uint64_t instance, const std::string& reason, absl::Time now);
  // Lets time pass.
  void Tick(absl::Time now);
  // When to Tick. A consumer that was told to wait is woken if that comes sooner.
  absl::Time NextDeadline() const;

 private:
  struct Producer {
    size_t reserved_bytes = 0;
    size_t wanted_bytes = 0;
    // Set once it has finished.
    std::optional<Position> end;
    uint64_t num_skipped = 0;
    std::deque<InvalidSample> skipped;
    // As in its Recollection.
    Position sent;
    Position inherited;
    // It joined a recovered session with no recollection, and can't send samples again.
    bool is_new = false;
  };

  struct Consumer {
    // The version and the completeness of the roll that it was given.
    std::optional<std::pair<uint64_t, bool>> roll_given;
    uint64_t roll_acknowledged = 0;
    // Set if an earlier server had sent it all of a session that ended well.
    std::optional<Position> end;
  };

  Session(Spec spec, const Collator& collator, Budget& budget, Options options, absl::Time now);

  absl::StatusOr<uint32_t> ChooseIndex(const Applicant& applicant, bool returns);
  void MarkFinished(uint32_t producer, Position end);
  void ForgetIfDismissed(uint32_t producer);

  absl::Status Start(const Past& past, absl::Time now);
  // Goes on from what the consumers remember, once all have reported.
  absl::Status Reunite(absl::Time now);
  void AwaitProducers(const std::optional<Roll>& roll, absl::Time now);
  // Whether the producer can send all of its samples that the session wants from `next` on.
  absl::Status CheckReplay(uint32_t producer, Position next) const;
  // Whether all that producers sent to an earlier server, or on an earlier call, has come again.
  bool HasAllResent() const;

  absl::Status CheckPosition(uint32_t producer, Position position);
  void NoteSkipped(uint32_t producer, InvalidSample sample);
  void Unreserve(uint32_t producer);
  Allowance::Need NeedOf(uint32_t producer, absl::Time now) const;
  // Returns false if it has ended the input, or made a step, and so all is to be looked at anew.
  bool GrantRoom(absl::Time now);
  void CheckAbsences(absl::Time now);
  void CheckIdleness(absl::Time now);
  void NoteRetirements();
  bool IsAllDelivered() const { return pipeline_.end() && pipeline_.outbox().size() == 0; }

  bool HadAllBefore(uint32_t consumer) const;
  bool HasTurn(uint32_t consumer) const;
  void WakeConsumers();
  bool WaitsForProducers() const;

  const Spec spec_;
  const Options options_;
  Allowance allowance_;
  Pipeline pipeline_;
  Activity activity_;

  Roster producer_roster_;
  absl::flat_hash_map<uint32_t, Producer> producers_;
  // Those that want more than they have, in the order in which they asked.
  std::vector<uint32_t> line_;
  size_t reserved_bytes_ = 0;
  absl::Time last_grant_ = absl::InfinitePast();
  absl::Time retry_time_ = absl::InfiniteFuture();
  bool has_told_producers_ = false;

  Roster consumer_roster_;
  // Those that were told to wait, and the deadline that they know of.
  std::vector<uint32_t> waiting_;
  absl::Time known_deadline_ = absl::InfiniteFuture();
  std::vector<Consumer> consumers_;

  // Set until all consumers of a recovered session have reported.
  std::optional<Reunion> reunion_;
  // Where it first began, and where it began on this server.
  Checkpoint origin_;
  Position restart_;
  bool is_recovered_ = false;
  // The producers that had finished for good on an earlier server.
  SequenceSet finished_before_;
  // An elastic session's producers in its checkpoint, until each has joined.
  std::set<uint32_t> unclaimed_;
  bool has_told_of_retirement_ = false;
  uint64_t roll_version_ = 0;
  // That, and whether the pipeline had ended, when consumers were last woken for a roll.
  std::pair<uint64_t, bool> roll_woken_for_;

  bool is_finishing_ = false;
  bool has_failed_ = false;
  // The samples that had come in and gone out, when that last changed.
  std::pair<uint64_t, absl::Time> last_movement_;
  absl::Time idle_since_;
};

}  // namespace batchwire
