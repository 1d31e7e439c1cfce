#pragma once

#include "server/service.h"

namespace batchwire {

// Answers GET /metrics, until it is destroyed.
class MetricsEndpoint {
 public:
  // `service` must outlive it.
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const std::string& address,
                                                                Service& service);

  virtual ~MetricsEndpoint() = default;

  // With the port that was chosen, if 0 was given.
  virtual const std::string& address() const = 0;
};

}  // namespace batchwire
