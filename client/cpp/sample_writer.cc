#include "client/cpp/sample_writer.h"

#include "core/base/status_macros.h"

namespace batchwire {
namespace {

absl::StatusOr<size_t> CountRows(absl::Span<const FieldView> columns) {
  if (columns.empty()) return absl::InvalidArgumentError("there are no columns; pass at least one");
  for (const FieldView& column : columns) {
    const ShapeView shape = column.value.shape;
    if (shape.empty() || IsOpaque(column.value.dtype))
      return absl::InvalidArgumentError(absl::StrCat(
          "the column ", Quoted(*column.path), " is a single value; give one for each sample"));
    if (shape.front() != columns.front().value.shape.front()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the column ", Quoted(*column.path), " has ", shape.front(), " rows, but ",
                       Quoted(*columns.front().path), " has ", columns.front().value.shape.front(),
                       "; give each a row for each sample"));
    }
  }
  return static_cast<size_t>(columns.front().value.shape.front());
}

size_t RowBytes(absl::Span<const FieldView> columns) {
  size_t bytes = 0;
  for (const FieldView& column : columns)
    bytes += NumElements(column.value.shape.subspan(1)) * ElementSize(column.value.dtype);
  return bytes;
}

}  // namespace

absl::Status SampleWriter::Send(const Sample& sample, const Timeout& timeout) {
  if (!link_.HasRoom()) BW_RETURN_IF_ERROR(link_.Await(Link::Event::kRoom, timeout));
  if (const auto& fault = sample.fault()) {
    link_.SendInvalid(fault->path, fault->problem);
  } else {
    link_.Send(sample.Views(false), sample.encoded_metadata().view());
  }
  return absl::OkStatus();
}

absl::Status SampleWriter::SendMany(const Sample& columns, const Timeout& timeout) {
  if (const auto& fault = columns.fault())
    return absl::InvalidArgumentError(
        absl::StrCat("the column ", Quoted(fault->path), ": ", fault->problem));
  if (columns.encoded_metadata().size() > 0)
    return absl::InvalidArgumentError(
        "the columns have one metadata value for all samples; use Send for each");
  return SendMany(columns.Views(false), timeout);
}

bool SampleWriter::FitsOneChunk(absl::Span<const FieldView> columns) const {
  const absl::StatusOr<size_t> count = CountRows(columns);
  return count.ok() && *count <= link_.SamplesPerChunk(RowBytes(columns));
}

absl::Status SampleWriter::SendMany(absl::Span<const FieldView> columns, const Timeout& timeout) {
  BW_RETURN_IF_ERROR(link_.CheckProcess());
  BW_ASSIGN_OR_RETURN(const size_t count, CountRows(columns));
  const size_t most = link_.SamplesPerChunk(RowBytes(columns));
  absl::InlinedVector<FieldView, 8> rows(columns.begin(), columns.end());
  for (FieldView& field : rows) field.value.shape.remove_prefix(1);
  for (size_t sent = 0; sent < count;) {
    if (!link_.HasRoom()) BW_RETURN_IF_ERROR(link_.Await(Link::Event::kRoom, timeout));
    const size_t size = std::min(most, count - sent);
    link_.Send(rows, {}, size);
    for (FieldView& field : rows) field.value.data += size * field.value.size_bytes();
    sent += size;
  }
  return absl::OkStatus();
}

}  // namespace batchwire
