#pragma once

namespace batchwire {

// Who a caller is on the local socket, on a server that authenticates nobody, and with a token that
// has no name.
inline constexpr const char* kDefaultIdentity = "default";

}  // namespace batchwire
