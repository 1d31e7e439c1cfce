#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace batchwire {

// A client that asks for a place. session.proto's Join describes the fields.
struct Applicant {
  std::optional<uint32_t> index;
  uint32_t replica = 0;
  uint64_t instance = 0;
  bool is_resumable = false;
  bool is_replayable = false;
  // Called when the session has something for it. It must not use the session.
  std::function<void()> wake = [] {};
  bool starts_anew = false;
  // It gave an origin, and so outlasts the server.
  bool is_lasting = false;
  // Called when it has connected again, and this call must leave. It must not use the session.
  std::function<void()> evict = [] {};
};

// Who holds each place of a session's producers, or of its consumers.
class Roster {
 public:
  enum class State : uint8_t {
    kEmpty,
    kPresent,
    kFinished,  // A producer whose call is still open.
    kLeft,      // By message, before the end.
    kLost,      // With no word.
    kDone,
  };

  // With `replicas`, place p is rank p / replicas. Without, it is producer p.
  explicit Roster(std::optional<uint32_t> replicas) : replicas_(replicas) {}

  State StateOf(uint32_t place) const;
  const Applicant& HolderOf(uint32_t place) const { return seats_.at(place).holder; }
  // Of its last holder, or 0.
  uint64_t InstanceOf(uint32_t place) const;
  size_t Count(State state) const { return counts_[static_cast<size_t>(state)]; }
  std::optional<uint32_t> FindInstance(uint64_t instance) const;
  bool IsConnected(uint32_t place) const;
  // Whether nobody has held it since the server was restarted.
  bool IsOrphaned(uint32_t place) const;
  // "producer 2", "rank 1" or "rank 1, replica 0".
  std::string Name(uint32_t place) const;
  absl::Status Aborted(uint32_t place, const std::string& reason) const;
  // "producer 0, producer 2 (not connected)".
  std::string Names(absl::Span<const uint32_t> places) const;

  // Has that instance's earlier call leave, and returns whether it has none.
  bool Evict(uint64_t instance) const;
  // Returns why not, if the place is taken or can't be taken over. One that `returns` has held it.
  absl::Status Seat(uint32_t place, Applicant applicant, bool returns);
  void Finish(uint32_t place) { SetState(place, State::kFinished); }
  // Waits for whoever held it on an earlier server, unless it is held.
  void Orphan(uint32_t place, absl::Time now, uint64_t instance = 0);
  // Its holder's call has ended.
  void Vacate(uint32_t place, State state, absl::Time now);
  void Forget(uint32_t place);
  void Wake(uint32_t place) const;
  void WakeAll() const;

  // Since when the place that has been left or lost for longest has been so, and which it is.
  std::pair<absl::Time, uint32_t> longest_absent() const {
    return absent_.empty() ? std::pair(absl::InfiniteFuture(), 0U) : *absent_.begin();
  }

 private:
  struct Entry {
    Applicant holder;
    State state = State::kEmpty;
    absl::Time since;
    bool is_orphaned = false;
  };

  void SetState(uint32_t place, State state, absl::Time now = {});

  const std::optional<uint32_t> replicas_;
  std::map<uint32_t, Entry> seats_;
  std::array<size_t, 6> counts_ = {};
  std::set<std::pair<absl::Time, uint32_t>> absent_;
};

}  // namespace batchwire
