// `batchwire bench`, which measures what a running server delivers.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace batchwire {

// The first of `arguments` is the command's name.
absl::Status Bench(absl::Span<char* const> arguments);

// A few lines for each flag.
std::string DescribeBenchFlags();

}  // namespace batchwire
