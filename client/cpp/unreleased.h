#pragma once

#include <deque>
#include <optional>

#include "core/progress/history.h"
#include "core/wire/frame.h"

namespace batchwire {

// A message on its way to the server.
struct Request {
  enum class Kind : uint8_t {
    kPassing,  // It means nothing on another call.
    kSamples,
    kEpochEnd,
    kFinish,
  };

  Frame frame;
  Kind kind = Kind::kPassing;
  Position first;
  size_t num_samples = 0;
};

// The messages that a producer has sent, and may have to send again.
class Unreleased {
 public:
  // Shares the message's bytes. Messages come in the order of their positions.
  void Keep(const Request& message);
  void Forget(const Release& release);
  // Takes out those that a session lacks if it has all before `position`.
  std::deque<Request> TakeFrom(Position position);

 private:
  // Empty where one was released ahead of its turn.
  struct Slot {
    Position first;
    std::optional<Request> message;
  };

  std::deque<Slot> samples_;
  std::deque<Request> markers_;
};

}  // namespace batchwire
