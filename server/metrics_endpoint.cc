#include "server/metrics_endpoint.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include "server/listen.h"

namespace batchwire {
namespace {

class Scrape final : public prometheus::Collectable {
 public:
  explicit Scrape(Service& service) : service_(service) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    service_.metrics().Set(service_.Levels());
    return service_.metrics().collectable().Collect();
  }

 private:
  Service& service_;
};

class Exposed final : public MetricsEndpoint {
 public:
  Exposed(const std::string& address, Service& service)
      : scrape_(std::make_shared<Scrape>(service)),
        exposer_({"listening_ports", address, "num_threads", "4", "request_timeout_ms", "2000"}),
        address_(WithPort(address, exposer_.GetListeningPorts().front())) {
    exposer_.RegisterCollectable(scrape_);
  }

  const std::string& address() const override { return address_; }

 private:
  const std::shared_ptr<Scrape> scrape_;
  prometheus::Exposer exposer_;
  const std::string address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(const std::string& address,
                                                                        Service& service) {
  try {
    return std::make_unique<Exposed>(address, service);
  } catch (const std::runtime_error&) {
    return absl::UnavailableError(
        absl::StrCat("cannot serve metrics on ", Quoted(address),
                     "; it is in use, or not a HOST:PORT of this machine"));
  }
}

}  // namespace batchwire
