#pragma once

#include "core/execute/cpu.h"

namespace batchwire::python {

// While this thread collates for a DataLoader's trainer, what gives memory that is shared with
// that. Otherwise null. Neither needs the GIL.
Allocator OutputAllocator();

}  // namespace batchwire::python
