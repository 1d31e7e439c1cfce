#pragma once

#include <map>
#include <set>

#include "core/progress/history.h"
#include "server/batching/store.h"

namespace batchwire {

// Follows which of each producer's chunks the session may still need, so that the producer can
// forget the rest. It must outlive its tickets.
class Custody {
 public:
  Custody() = default;
  Custody(const Custody&) = delete;
  Custody& operator=(const Custody&) = delete;
  ~Custody() = default;

  // The chunk is needed until the last copy of its ticket is gone.
  Ticket Issue(uint32_t producer, Position first, size_t bytes);
  bool Holds(uint32_t producer) const;

  // Only for one that is watched are there releases.
  void Watch(uint32_t producer, bool is_watched);
  // Makes a release due for all that are watched, whether or not there is much to release.
  void Urge();
  // Those for whom a release has become due since the last call.
  std::vector<uint32_t> TakeDue() { return std::exchange(newly_due_, {}); }
  // If one is due. `next` is the position of the producer's next sample.
  std::optional<Release> TakeRelease(uint32_t producer, Position next);

  // The producer has finished at `end`.
  void Finish(uint32_t producer, Position end);
  // Those that have finished and have no chunk left, with their ends. The caller may erase them.
  std::map<uint32_t, Position>& spent() { return spent_; }

 private:
  struct Account {
    std::multiset<Position> held;
    std::optional<Position> end;
    bool is_watched = false;
    bool is_due = false;
    std::vector<Position> released;
    size_t released_bytes = 0;
  };

  void Redeem(uint32_t producer, Position first, size_t bytes);
  void MakeDue(uint32_t producer, Account& account);
  // It may erase the account.
  void Settle(uint32_t producer, Account& account);

  std::map<uint32_t, Account> accounts_;
  std::vector<uint32_t> newly_due_;
  std::map<uint32_t, Position> spent_;
};

}  // namespace batchwire
