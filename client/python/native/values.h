// Python objects as data.proto's Value, for metadata and for what strategies keep as it is.
#pragma once

#include <string>

#include "client/python/native/python.h"
#include "core/tensor/column.h"

namespace batchwire::python {

// Replaces `out`. Throws BadValue for an object that no Value holds.
void EncodeValue(nb::handle object, std::string& out);
nb::object DecodeValue(absl::string_view encoded);

// A batch's metadata, as a list of `num_samples`.
nb::list DecodeMetadata(const Column& metadata, size_t num_samples);

}  // namespace batchwire::python
