#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/log.h"

namespace batchwire {

// Records which of several replicas has each named session. Calls block, for a few seconds at most,
// and fail with Unavailable. Thread-safe.
class Directory {
 public:
  using Names = std::function<std::vector<std::string>()>;

  virtual ~Directory() = default;

  // This replica's.
  virtual const std::string& address() const = 0;

  // Until it is destroyed, keeps the records in step with this replica's sessions, and removes
  // those of replicas that have gone.
  virtual void Tend(Names sessions, Log& log) = 0;
  // The address of the replica that has the name, or "" if none does.
  virtual absl::StatusOr<std::string> Find(const std::string& name) = 0;
  // The same, but a name that is free becomes this replica's.
  virtual absl::StatusOr<std::string> Claim(const std::string& name) = 0;
};

}  // namespace batchwire
