#pragma once

#include <atomic>
#include <list>

#include "batchwire/v1/service.pb.h"
#include "core/collate/custom.h"
#include "core/wire/method.h"
#include "core/wire/stream.h"
#include "server/identity.h"
#include "server/registry.h"

namespace batchwire {

class Call;

// BatchService, for any transport. Thread-safe.
class Service {
 public:
  struct Options {
    ServerLimits limits;
    // What the transport may buffer for each streaming call.
    size_t call_overhead_bytes = 0;
    // What Plugin may name. Unset, those that are registered at the time.
    std::optional<CustomStrategies> strategies;
  };

  explicit Service(Options options);

  // Serves one call on this thread, and returns when it is over. A streaming call whose caller
  // could not be identified gets that error.
  void Serve(Method method, Stream& stream, const absl::StatusOr<std::string>& identity);
  // Refuses new sessions from now on.
  void Drain();
  // Whether it has no calls, and no samples that wait for a consumer.
  bool IsQuiet();
  // Has every call end, as Call::Shutdown says.
  void Shutdown();

#define BW_DECLARE(Name)                                                             \
  absl::Status Answer(const std::string& identity, const v1::Name##Request& request, \
                      v1::Name##Response& response);
  BW_UNARY_METHODS(BW_DECLARE)
#undef BW_DECLARE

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
  template <typename Request, typename Response>
  void ServeUnary(Stream& stream, const std::string& identity);
  void ServeStreaming(Method method, Stream& stream, const absl::StatusOr<std::string>& identity);
  v1::SessionInfo Describe(NamedSession& named) const;
  CustomStrategies Strategies() const {
    return options_.strategies ? *options_.strategies : RegisteredStrategies();
  }

  const Options options_;
  const uint64_t boot_id_;
  Budget budget_;
  Registry registry_;
  std::atomic<bool> is_draining_ = false;

  Mutex mutex_;
  std::list<Call*> calls_ ABSL_GUARDED_BY(mutex_);
  bool is_shutting_down_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace batchwire
