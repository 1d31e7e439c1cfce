#include "server/kubernetes/lease_directory.h"

#include <map>
#include <set>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/wire/security.h"
#include "server/kubernetes/lease_api.h"

namespace batchwire {
namespace {

constexpr absl::Duration kLongestRound = absl::Seconds(10);
constexpr int kClaimAttempts = 4;

bool IsLabel(absl::string_view text) {
  return !text.empty() && text.size() <= 63 && text.front() != '-' && text.back() != '-' &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == absl::string_view::npos;
}

class LeaseDirectory final : public Directory {
 public:
  LeaseDirectory(LeaseApi api, const GroupOptions& options, absl::Duration grace)
      : api_(std::move(api)), group_(options.name), address_(options.advertise), grace_(grace) {}

  const std::string& address() const override { return address_; }

  void Tend(Names sessions, Log& log) override {
    tender_ =
        std::jthread([this, sessions = std::move(sessions), &log](const std::stop_token& stop) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          for (absl::Status before; !stop.stop_requested();) {
            const absl::Status status = TendOnce(sessions, stop);
            if (!status.ok()) sightings_.clear();
            if (std::exchange(before, status).ok() != status.ok())
              log.Write(status.ok() ? LogLevel::kInfo : LogLevel::kError,
                        status.ok() ? "leases_reachable" : "leases_unreachable",
                        {{"error", status.message()}});
            std::condition_variable_any().wait_for(
                lock, stop, absl::ToChronoMilliseconds(std::min(grace_ / 4, kLongestRound)),
                [] { return false; });
          }
        });
  }

  absl::StatusOr<std::string> Find(const std::string& name) override {
    BW_ASSIGN_OR_RETURN(const KubernetesLease lease, Read(LeaseName("session", name)));
    return lease.holder;
  }

  absl::StatusOr<std::string> Claim(const std::string& name) override {
    for (int attempt = 0; attempt < kClaimAttempts; ++attempt) {
      BW_ASSIGN_OR_RETURN(KubernetesLease lease, Read(LeaseName("session", name)));
      if (!lease.holder.empty() && lease.holder != address_) return lease.holder;
      // One that is ours already is written too, so that a deletion on its way fails.
      lease.holder = address_;
      absl::Status status = api_.Write(lease);
      if (status.ok()) return address_;
      if (absl::IsUnavailable(status)) return status;
      // Another of our own calls may have claimed it, which is as good.
      BW_ASSIGN_OR_RETURN(lease, Read(lease.name));
      if (!lease.holder.empty()) return lease.holder;
    }
    return absl::UnavailableError("the session's Lease keeps being removed; try again");
  }

 private:
  struct Sighting {
    std::string version;
    absl::Time since;
  };

  // Users' text stays out of Kubernetes.
  std::string LeaseName(const char* kind, const std::string& text) const {
    return absl::StrCat(group_, "-", kind, "-", absl::BytesToHexString(Sha256(text).substr(0, 16)));
  }

  // With no holder or version if there is none.
  absl::StatusOr<KubernetesLease> Read(const std::string& name) const {
    absl::StatusOr<KubernetesLease> lease = api_.Get(name);
    return absl::IsNotFound(lease.status()) ? KubernetesLease{name} : lease;
  }

  // Replicas' clocks may differ, so a Lease's age is how long this one has seen it unchanged.
  void NoteVersions(const std::vector<KubernetesLease>& leases) {
    std::map<std::string, Sighting> before = std::exchange(sightings_, {});
    for (const KubernetesLease& lease : leases) {
      const Sighting& last = before[lease.name];
      sightings_[lease.name] =
          last.version == lease.version ? last : Sighting{lease.version, absl::Now()};
    }
  }
  bool IsFresh(const std::string& name) const {
    const auto found = sightings_.find(name);
    return found != sightings_.end() && absl::Now() < found->second.since + grace_;
  }

  absl::Status TendOnce(const Names& sessions, const std::stop_token& stop) {
    BW_ASSIGN_OR_RETURN(const std::vector<KubernetesLease> leases, api_.List());
    NoteVersions(leases);
    // Losing a race to another replica is no failure.
    const auto check = [&](const absl::Status& status) {
      return stop.stop_requested() || absl::IsUnavailable(status)
                 ? absl::UnavailableError(status.message())
                 : absl::OkStatus();
    };
    std::set<std::string> needed;
    for (const std::string& name : sessions()) needed.insert(LeaseName("session", name));
    const std::string heartbeat = *needed.insert(LeaseName("replica", address_)).first;
    if (const auto own = sightings_.find(heartbeat); own != sightings_.end())
      BW_RETURN_IF_ERROR(check(api_.Write({heartbeat, address_, own->second.version})));
    for (const std::string& name : needed) {
      if (!sightings_.contains(name)) BW_RETURN_IF_ERROR(check(api_.Write({name, address_})));
    }
    for (const KubernetesLease& lease : leases) {
      const bool is_of_use = lease.holder == address_ ? needed.contains(lease.name)
                                                      : IsFresh(LeaseName("replica", lease.holder));
      if (!is_of_use && !IsFresh(lease.name)) BW_RETURN_IF_ERROR(check(api_.Delete(lease)));
    }
    return absl::OkStatus();
  }

  const LeaseApi api_;
  const std::string group_;
  const std::string address_;
  const absl::Duration grace_;
  // By name. Only the thread uses it.
  std::map<std::string, Sighting> sightings_;
  std::jthread tender_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Directory>> OpenLeaseDirectory(const GroupOptions& options,
                                                              absl::Duration grace) {
  if (!IsLabel(options.name))
    return absl::InvalidArgumentError(
        "--group must be up to 63 lower-case letters, digits and inner hyphens");
  if (!IsToken(options.advertise))
    return absl::InvalidArgumentError(
        "--group needs the address that reaches this very pod; give --advertise HOST:PORT");
  BW_ASSIGN_OR_RETURN(LeaseApi api, LeaseApi::Create(options.service_account, options.name));
  return std::make_unique<LeaseDirectory>(std::move(api), options, grace);
}

}  // namespace batchwire
