#pragma once

#include <optional>

#include "server/batching/batcher.h"
#include "server/session/allowance.h"
#include "server/session/intake.h"
#include "server/session/outbox.h"
#include "server/session/step_order.h"

namespace batchwire {

// The way of a session's samples: from the intake, through the batcher and planning, to the outbox,
// within its memory. It knows producers and consumers only by number.
class Pipeline {
 public:
  // Beyond this many steps out, another is a luxury.
  static constexpr size_t kStepsNeededAhead = 4;

  // `spec` must be valid, and outlive it.
  Pipeline(const Spec& spec, Collator collator, Allowance& allowance, SizeLimits size_limits,
           bool is_named, Intake::SkipHandler on_skip);

  // Starts forming steps: the history's own from its base on, and then new ones. Until then,
  // samples are only taken in.
  void Begin(History history);
  bool has_begun() const { return intake_.sieve().has_value(); }

  Journal& journal() { return journal_; }
  const Journal& journal() const { return journal_; }

  Intake& intake() { return intake_; }
  const Intake& intake() const { return intake_; }
  Outbox& outbox() { return outbox_; }
  const Outbox& outbox() const { return outbox_; }
  const Store& store() const { return store_; }

  // Samples and outputs, but not `reserved_bytes` below.
  size_t held_bytes() const { return store_.bytes() + outbox_.output_bytes(); }
  // Whether the next step lacks samples.
  bool is_starved() const { return is_starved_; }
  // Whether it lacks this producer's.
  bool Awaits(uint32_t producer) const;
  std::vector<uint32_t> Awaited() const { return replay_ ? awaited_ : intake_.Awaited(); }
  // Whether that producer's next sample could be used with no more from any other.
  bool IsIndependent(uint32_t producer) const {
    return has_begun() && !replay_ && intake_.IsIndependent(producer);
  }
  // Set when nothing more will reach the outbox.
  const std::optional<absl::Status>& end() const { return end_; }
  // Of the next entry of the outbox.
  Position position() const {
    return replay_ ? replay_->position : Position{epoch_, batcher_->num_steps()};
  }
  uint64_t num_dropped() const { return num_dropped_; }
  double padding() const { return padded_bytes_ > 0 ? padding_bytes_ / padded_bytes_ : 0; }

  // Moves samples on as far as they go. `reserved_bytes` are promised to samples on their way.
  void Advance(size_t reserved_bytes, absl::Time now);
  absl::Time NextDeadline() const;
  // For when the samples that the next step needs don't fit. Returns false if it can't help.
  bool MakeRoom(absl::Time now);

  // Whether Extend would do anything.
  bool CanExtend() const;
  // Adds the end of an epoch to the outbox, or returns the order for the next step, whose result
  // must then be given to Complete.
  std::optional<StepOrder> Extend();
  void Complete(StepOrder::Result result);

  // Drops the samples that are in no step, and ends with `status`.
  void Abort(absl::Status status);

 private:
  void Feed(absl::Time now);
  void FeedReplay();
  void EndBatcher();
  void Fund(size_t reserved_bytes, absl::Time now);
  void Compact(double dead_share);
  void RejectCulprit(const StepOrder::Result& result);
  void StartBatcher(uint64_t first_step);
  // Returns the record that is being replayed, and moves on to the next.
  History::Record PopReplay();

  const Spec& spec_;
  const Collator collator_;
  Allowance& allowance_;
  const SizeLimits size_limits_;
  Lengths lengths_;
  const Limits limits_;
  Journal journal_;
  Store store_;
  Intake intake_;
  std::optional<Batcher> batcher_;
  // While it forms an earlier server's steps again: the next, and its samples or whom they wait
  // for.
  History::Record replay_;
  std::optional<Draft> redraft_;
  std::vector<uint32_t> awaited_;
  // A step that is planned, and waits for the memory for its outputs.
  std::optional<Outbox::Entry> unfunded_;
  Outbox outbox_;

  uint64_t epoch_ = 0;
  // Why the batcher was ended: the epoch's end, or the session's.
  Intake::State ending_ = Intake::State::kOpen;
  bool is_planning_ = false;
  bool is_starved_ = false;

  std::optional<absl::Status> end_;
  // Released rows that the last compaction could not free.
  size_t stubborn_bytes_ = 0;
  uint64_t num_dropped_ = 0;
  double padded_bytes_ = 0;
  double padding_bytes_ = 0;
};

}  // namespace batchwire
