// What the members of a simulation share. They act only when they have cause to, as real calls do,
// so a wake that the session forgets is a deadlock. Like native clients, they can lose their calls,
// with the messages that are on their way, and come back.
#pragma once

#include "tests/server/scenario.h"

namespace batchwire {

struct World {
  const Scenario& scenario;
  Dice dice;
  // Whether members come back after a lost call.
  bool is_lasting = false;
  bool is_resumed = false;
  absl::Time now = absl::UnixEpoch();
  std::unique_ptr<Session> session;
  // By the index that the session gave, the producer's place in the scenario.
  std::map<uint32_t, uint32_t> numbers;
};

}  // namespace batchwire
