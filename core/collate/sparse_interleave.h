#pragma once

#include "core/collate/sparse_matrix.h"

namespace batchwire {

// Joins matrices that are sorted by their `major` axis along the other one, so that their entries
// mix. `all` has its size, num_entries and entry_bytes, and gets its values, its minor index, and
// its major index or pointers.
absl::Status InterleaveEntries(absl::Span<const SparseMatrix> matrices, size_t major,
                               SparseMatrix& all, Plan& plan);

}  // namespace batchwire
