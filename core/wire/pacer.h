#pragma once

#include <deque>
#include <optional>

#include "absl/time/time.h"
#include "core/base/limits.h"

namespace batchwire {

// Keeps no more of a call's bytes in flight than its link needs, and than the peer allows. HTTP/2's
// window is wide enough for a long link, and on a short one would let bytes queue until they have
// left the CPU's caches.
//
// Each end tells the other how much it has taken, in what session.proto calls a Credit.
class Pacer {
 public:
  static constexpr size_t kNarrowestWindow = kMiB;
  // What a message counts for.
  static size_t Cost(size_t bytes) { return bytes + 256; }

  // Until then it holds nothing back, and gives no credit.
  void Start() { is_started_ = true; }

  bool MaySend() const;
  void NoteSent(size_t cost, absl::Time now);
  // A credit starts it too.
  void NoteCredit(uint64_t total, size_t window, absl::Time now);

  void NoteTaken(size_t cost) { taken_ += cost; }
  // The total that was taken, when the peer should be told. The first is due at once.
  std::optional<uint64_t> TakeCredit();

 private:
  struct Sent {
    uint64_t total;
    absl::Time time;
  };

  bool is_started_ = false;
  uint64_t sent_ = 0;
  uint64_t credited_ = 0;
  size_t window_ = kNarrowestWindow;
  std::deque<Sent> in_flight_;
  std::optional<absl::Duration> shortest_round_trip_;
  uint64_t taken_ = 0;
  std::optional<uint64_t> reported_;
};

}  // namespace batchwire
