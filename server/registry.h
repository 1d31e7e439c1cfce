#pragma once

#include <map>
#include <thread>

#include "batchwire/v1/session.pb.h"
#include "server/log.h"
#include "server/metrics.h"
#include "server/server_limits.h"
#include "server/shared_session.h"

namespace batchwire {

struct NamedSession {
  v1::SessionInfo Describe(absl::Time now);

  v1::SessionId id;
  // The identity that created it.
  std::string owner;
  v1::Spec spec;
  Checkpoint resume;
  // For its bookkeeping.
  std::unique_ptr<Budget::Account> account;
  SharedSession shared;
};

Session::Options SessionOptions(const ServerLimits& limits, Metrics& metrics,
                                size_t read_ahead_bytes, bool is_named);

// A server's named sessions, each of which only its owner can reach. Thread-safe.
class Registry {
 public:
  using Found = absl::StatusOr<std::shared_ptr<NamedSession>>;

  // All must outlive it and its sessions.
  Registry(Budget& budget, const ServerLimits& limits, Metrics& metrics, Log& log)
      : budget_(budget), limits_(limits), metrics_(metrics), log_(log) {}
  ~Registry();

  // Returns the session of that name if it has the same spec and state, and isn't spent. With
  // `resume` it replaces one that was abandoned.
  Found Create(const std::string& owner, const std::string& name, Spec spec,
               const std::optional<Checkpoint>& resume);
  // Returns that session, which began on another server, and creates it if it was never here.
  Found Recover(const std::string& owner, const v1::SessionId& id, Spec spec, Checkpoint resume);
  Found Find(const std::string& owner, const v1::SessionId& id);
  std::vector<std::shared_ptr<NamedSession>> All();
  std::vector<std::string> Names();
  bool Has(const std::string& name);
  // Why it would now refuse a new session of that name, whatever its spec, or OK.
  absl::Status CheckRoom(const std::string& name);
  void Delete(const std::shared_ptr<NamedSession>& named, const char* event = "session_deleted");
  // From now on, creating a session is this error.
  void Close(absl::Status refusal);

 private:
  absl::Status MakeRoom(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Found Add(const std::string& owner, v1::SessionId id, Spec spec, const Session::Past& past)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Lets time pass for sessions that have no calls, and removes those that have expired.
  void Sweep();

  Budget& budget_;
  const ServerLimits& limits_;
  Metrics& metrics_;
  Log& log_;

  Mutex mutex_;
  std::map<std::string, std::shared_ptr<NamedSession>> sessions_ ABSL_GUARDED_BY(mutex_);
  // The latest generations that were recovered, none of which is to come back once it has ended.
  std::deque<uint64_t> recovered_ ABSL_GUARDED_BY(mutex_);
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::condition_variable stop_came_;
  // It starts with the first session.
  std::jthread sweeper_;
};

}  // namespace batchwire
