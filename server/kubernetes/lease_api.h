#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace batchwire {

struct KubernetesLease {
  std::string name;
  std::string holder;
  // Changes with every write. Empty for one that is yet to be created.
  std::string version;
};

// One group's Leases in a pod's own namespace, through the Kubernetes API. Thread-safe.
//
// NotFound is for a Lease that doesn't exist, and Aborted for a write that another came before. Any
// other failure is Unavailable.
class LeaseApi {
 public:
  // `account` is the directory with the service account's token, ca.crt and namespace.
  static absl::StatusOr<LeaseApi> Create(const std::string& account, const std::string& group);

  absl::StatusOr<KubernetesLease> Get(const std::string& name) const;
  absl::StatusOr<std::vector<KubernetesLease>> List() const;
  // These two succeed only if the Lease is still at that version.
  absl::Status Write(const KubernetesLease& lease) const;
  absl::Status Delete(const KubernetesLease& lease) const;

 private:
  LeaseApi() = default;

  absl::StatusOr<std::string> Request(const char* verb, const std::string& suffix,
                                      const std::string& body = "") const;

  std::string account_;
  std::string group_;
  std::string url_;
};

}  // namespace batchwire
