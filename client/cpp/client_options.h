#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"

namespace batchwire {

// Files are read anew for each connection, so they may be replaced at any time.
struct ClientOptions {
  // Paths of PEM files.
  struct Tls {
    // The authorities that the server's certificate must be from. Empty, the system's.
    std::string ca;
    // The client's own, for a server with --tls-client-ca.
    std::string cert;
    std::string key;
    // The name that the server's certificate must have. Empty, the address's host.
    std::string server_name;
  };

  // A bearer token, or else a file whose only token it is.
  std::string token;
  std::string token_file;
  std::optional<Tls> tls;
  // Without it, a token leaves this machine only under TLS.
  bool allows_plain_token = false;

  // How long a stream tries to connect again. Unset, it is the server's --grace. With zero it never
  // does, and producers keep no samples.
  std::optional<absl::Duration> reconnect;
};

}  // namespace batchwire
