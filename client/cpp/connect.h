#pragma once

#include <string>

#include "client/cpp/client_options.h"
#include "core/wire/connector.h"

namespace batchwire {

// A Connector for "host:port", "dns:///name:port" or "unix:PATH", which use gRPC, and for
// "local:PATH", which doesn't. Each call has a connection of its own.
absl::StatusOr<std::unique_ptr<Stream>> Connect(const std::string& address,
                                                const ClientOptions& options, Method method);

}  // namespace batchwire
