#pragma once

#include "server/directory.h"
#include "server/server.h"

namespace batchwire {

// A directory with a Lease for each session, which whoever creates it first holds, and one that
// each replica renews to show that it lives. What has been of no use for `grace` is removed.
absl::StatusOr<std::unique_ptr<Directory>> OpenLeaseDirectory(const GroupOptions& options,
                                                              absl::Duration grace);

}  // namespace batchwire
