// `batchwire sessions`, which shows what a server's named sessions are doing.
#pragma once

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace batchwire {

// The first of `arguments` is the command's name. With --watch it returns only on an error.
absl::Status ShowSessions(absl::Span<char* const> arguments);

}  // namespace batchwire
