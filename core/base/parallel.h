#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace batchwire {

// With less work than this, waking a thread takes longer than the help that it gives.
inline constexpr size_t kLeastParallelBytes = size_t{768} << 10;

// Calls `task(i)` once for each i below `count`, and returns when all are done. Together they work
// through `bytes`.
//
// The caller works through them itself, and the process's helper threads take some if they are
// free, so a busy machine makes this no slower than a loop and no caller waits for another's tasks.
// A forked child gets helpers of its own.
void ParallelFor(size_t count, size_t bytes, absl::FunctionRef<void(size_t)> task);

// For a process that is one of several which already fill the machine. It is of use only before
// the first ParallelFor.
void ForgoHelperThreads();

}  // namespace batchwire
