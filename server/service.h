#pragma once

#include <atomic>
#include <list>

#include "batchwire/v1/service.pb.h"
#include "core/collate/custom.h"
#include "core/wire/method.h"
#include "core/wire/stream.h"
#include "server/directory.h"
#include "server/identity.h"
#include "server/metrics.h"
#include "server/registry.h"

namespace batchwire {

class Call;

// BatchService, for any transport. Thread-safe.
class Service {
 public:
  struct Options {
    ServerLimits limits;

    // What Plugin may name. Unset, those that are registered at the time.
    std::optional<CustomStrategies> strategies;
    LogLevel log_level = LogLevel::kOff;
  };

  // With a directory, it is one of several replicas.
  explicit Service(Options options, std::unique_ptr<Directory> directory = nullptr);

  // Serves one call on this thread, and returns when it is over. A streaming call whose caller
  // could not be identified gets that error.
  void Serve(Method method, Stream& stream, const absl::StatusOr<std::string>& identity);
  // Refuses new sessions from now on.
  void Drain();
  // Whether it has no calls, and no samples that wait for a consumer.
  bool IsQuiet();
  // Has every call end, as Call::Shutdown says.
  void Shutdown();

  // Serves a unary call whose transport has parsed its request.
  template <typename Request, typename Response>
  absl::Status Respond(Method method, const absl::StatusOr<std::string>& identity,
                       const Request& request, Response& response) {
    const absl::Status status =
        identity.ok() ? Answer(*identity, request, response) : identity.status();
    NoteEnd(method, identity.value_or(""), "", status);
    return status;
  }

  Metrics::Levels Levels();
  Metrics& metrics() { return metrics_; }
  Log& log() { return log_; }

  // For calls.
  const Options& options() const { return options_; }
  const ServerLimits& limits() const { return options_.limits; }
  uint64_t boot_id() const { return boot_id_; }
  Budget& budget() { return budget_; }
  absl::Status CheckNotDraining() const;
  // A spec that this server can follow.
  absl::StatusOr<Spec> ReadSpec(const v1::Spec& message) const;
  Registry::Found FindOrRecover(const std::string& identity, const v1::Join& join);

 private:
#define BW_DECLARE(Name)                                                             \
  absl::Status Answer(const std::string& identity, const v1::Name##Request& request, \
                      v1::Name##Response& response);
  BW_UNARY_METHODS(BW_DECLARE)
#undef BW_DECLARE

  template <typename Request, typename Response>
  void ServeUnary(Method method, Stream& stream, const std::string& identity);
  void ServeStreaming(Method method, Stream& stream, const absl::StatusOr<std::string>& identity);
  void NoteEnd(Method method, const std::string& identity, const std::string& session,
               const absl::Status& status);

  // The address of another replica, if that has the session, and otherwise "".
  absl::StatusOr<std::string> FindElsewhere(const std::string& name);
  // The same, but a name that is free becomes this replica's.
  absl::StatusOr<std::string> ClaimOrFindElsewhere(const std::string& name);
  // The error for a session that another replica has says where it is.
  Registry::Found Find(const std::string& identity, const v1::SessionId& id);
  v1::SessionInfo Describe(NamedSession& named) const;
  CustomStrategies Strategies() const {
    return options_.strategies ? *options_.strategies : RegisteredStrategies();
  }

  const Options options_;
  const uint64_t boot_id_;
  Log log_;
  Metrics metrics_;
  Budget budget_;
  Registry registry_;
  const std::unique_ptr<Directory> directory_;
  std::atomic<bool> is_draining_ = false;

  Mutex mutex_;
  std::list<Call*> calls_ ABSL_GUARDED_BY(mutex_);
  bool is_shutting_down_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace batchwire
