#pragma once

#include "absl/status/status.h"
#include "core/progress/history.h"

namespace batchwire {

// The error for a session that can't go on exactly where it was.
absl::Status Lost(absl::string_view cause);

// Gathers what a session's members remember of it, after the server was restarted. The consumers
// were at different steps: the session goes on from the one furthest behind, and the history of the
// one furthest ahead says what the steps in between were.
class Reunion {
 public:
  // `origin` is where the session first began.
  Reunion(const Checkpoint& origin, size_t num_consumers)
      : origin_(origin.position), history_(origin), received_(num_consumers) {}

  // For any member.
  void NoteRetired(Position retired) { retired_ = std::max(retired_, retired); }
  // A later report of that consumer replaces an earlier one. With no recollection, it is new.
  void Report(uint32_t consumer, std::optional<Recollection> recollection);

  // Those that have not reported.
  std::vector<uint32_t> Missing() const;
  bool is_complete() const { return num_reported_ == received_.size(); }
  // Whether any consumer remembered anything.
  bool has_memories() const { return has_memories_; }

  // The rest are for when it is complete.

  // The one furthest behind, and the first step that it lacks.
  std::pair<Position, uint32_t> Laggard() const;
  // Steps before this can't be formed again.
  Position retired() const { return std::max(retired_, history_.base().position); }
  History& history() { return history_; }
  // The latest. It is complete if every consumer's is.
  std::optional<Roll> roll() const;

 private:
  struct Received {
    Position position;
    bool is_all = false;
  };

  const Position origin_;
  History history_;
  std::vector<std::optional<Received>> received_;
  size_t num_reported_ = 0;
  Position retired_;
  std::optional<Roll> roll_;
  bool has_memories_ = false;
};

}  // namespace batchwire
