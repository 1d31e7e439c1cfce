#include "core/wire/data_codec.h"

#include <google/protobuf/arena.h>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/status_macros.h"
#include "core/wire/value_view.h"

namespace batchwire {
namespace {

static_assert(static_cast<int>(DType::kAbsent) == v1::DTYPE_ABSENT);

void EncodeColumn(const Column& column, v1::Field& field, Frame& frame) {
  EncodePath(column.path, *field.mutable_path());
  field.set_buffer(frame.buffers.size());
  frame.buffers.push_back({column.buffer});
  const Run& first = column.runs.front();
  field.set_dtype(static_cast<v1::Dtype>(first.dtype));
  if (column.runs.size() == 1) {
    field.mutable_shape()->Add(first.extents, first.extents + first.rank);
    return;
  }
  const bool mixes_dtypes =
      std::ranges::any_of(column.runs, [&](const Run& run) { return run.dtype != first.dtype; });
  for (const Run& run : column.runs) {
    for (size_t i = 0; i < run.count; ++i) {
      field.add_ranks(run.rank);
      for (const int64_t extent : run.shape()) field.add_shape(extent);
      if (mixes_dtypes) field.add_dtypes(static_cast<v1::Dtype>(run.dtype));
    }
  }
}

void EncodePlacement(const Placement& placement, v1::Placement& out) {
  out.set_kind(static_cast<v1::Placement::Kind>(placement.kind));
  out.set_axis(placement.axis);
  out.mutable_extents()->Add(placement.extents.begin(), placement.extents.end());
  out.mutable_shifts()->Add(placement.shifts.begin(), placement.shifts.end());
  out.mutable_starts()->Add(placement.starts.begin(), placement.starts.end());
  out.mutable_owners()->Add(placement.owners.begin(), placement.owners.end());
}

void EncodeIds(const SampleIds& ids, google::protobuf::RepeatedPtrField<v1::SampleRange>& ranges) {
  for (const SampleRange& range : ids.ranges()) {
    v1::SampleRange& out = *ranges.Add();
    out.set_producer(range.producer);
    out.set_first_sequence(range.first_sequence);
    out.set_count(range.count);
  }
}

// It is checked when it is used.
Placement DecodePlacement(const v1::Placement& placement) {
  const auto copy = [](const auto& values) {
    return std::vector<int64_t>(values.begin(), values.end());
  };
  return {static_cast<Placement::Kind>(
              v1::Placement::Kind_IsValid(placement.kind()) ? placement.kind() : 0),
          placement.axis(),
          copy(placement.extents()),
          copy(placement.shifts()),
          copy(placement.starts()),
          copy(placement.owners())};
}

// Reads the fields of one frame, giving each buffer to at most one.
class ColumnDecoder {
 public:
  ColumnDecoder(Frame& frame, uint64_t first_sequence, size_t max_rank)
      : buffers_(frame.buffers), first_sequence_(first_sequence), max_rank_(max_rank) {}

  absl::StatusOr<Column> Decode(const v1::Field& field, size_t num_rows) {
    absl::StatusOr<Path> path = DecodePath(field.path());
    if (!path.ok()) return SampleError(first_sequence_, {}, path.status().message());
    column_ = ColumnBuilder(*std::move(path));
    bytes_ = 0;
    if (!paths_.insert(column_.path()).second) return Error("given twice; send each path once", 0);
    if (field.ranks().empty() && field.dtypes().empty()) {
      BW_RETURN_IF_ERROR(Describe(field.dtype(), field.shape(), num_rows));
    } else {
      BW_RETURN_IF_ERROR(DescribeEach(field, num_rows));
    }
    Column column = column_.Finish(num_rows);
    if (bytes_ == 0) {
      // An empty tensor is on a device too.
      const Rope* rope = field.buffer() < buffers_.size() ? &buffers_[field.buffer()] : nullptr;
      if (rope != nullptr && !rope->empty() && rope->front().device_memory() != nullptr)
        column.Attach(rope->front().Slice(0, 0));
      return column;
    }
    BW_ASSIGN_OR_RETURN(Buffer buffer, TakeBuffer(field.buffer(), column));
    column.Attach(std::move(buffer));
    return column;
  }

  // Bytes that no field took are lost data: most likely, a shape wrongly holds a zero.
  absl::Status CheckAllTaken(const v1::Chunk& header, const Chunk& chunk) const {
    for (size_t index = 0; index < buffers_.size(); ++index) {
      const size_t size = RopeSize(buffers_[index]);
      if (size == 0) continue;
      const auto owner = std::ranges::find(header.fields(), index, &v1::Field::buffer);
      if (owner != header.fields().end())
        return SizeError(chunk.columns[owner - header.fields().begin()], size);
      return SampleError(
          first_sequence_, {},
          absl::StrCat("buffer ", index, " belongs to no field; describe it, or leave it out"));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Error(absl::string_view problem, size_t row) const {
    return SampleError(first_sequence_ + row, column_.path(), problem);
  }

  absl::Status Describe(int dtype_number, ShapeView shape, size_t count) {
    const size_t row = column_.num_rows();
    const absl::StatusOr<DType> dtype = DecodeDType(dtype_number);
    if (!dtype.ok()) return Error(dtype.status().message(), row);
    const absl::StatusOr<size_t> size = CheckedByteSize(*dtype, shape, max_rank_);
    if (!size.ok()) return Error(size.status().message(), row);
    if (*size > (kMaxTensorBytes - bytes_) / count) {
      return Error("the values overflow the limit of 64 TiB; correct their shapes", row);
    }
    bytes_ += *size * count;
    column_.Describe(row, *dtype, shape, count);
    return absl::OkStatus();
  }

  absl::Status DescribeEach(const v1::Field& field, size_t num_rows) {
    size_t num_extents = 0;
    for (const uint32_t rank : field.ranks()) num_extents += rank;
    if (!std::cmp_equal(field.ranks_size(), num_rows) ||
        !std::cmp_equal(field.shape_size(), num_extents) ||
        (!field.dtypes().empty() && field.dtypes_size() != field.ranks_size())) {
      return Error(
          absl::StrFormat("got %d ranks, %d dtypes and %d extents for %d samples; give each "
                          "sample a rank, and as many extents as the ranks add up to",
                          field.ranks_size(), field.dtypes_size(), field.shape_size(), num_rows),
          0);
    }
    const int64_t* extents = field.shape().data();
    for (int i = 0; i < field.ranks_size(); ++i) {
      const int dtype = field.dtypes().empty() ? field.dtype() : field.dtypes(i);
      BW_RETURN_IF_ERROR(Describe(dtype, {extents, field.ranks(i)}, 1));
      extents += field.ranks(i);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Buffer> TakeBuffer(size_t index, const Column& column) {
    if (index >= buffers_.size() || buffers_[index].empty()) {
      return Error(
          absl::StrFormat("buffer %d is %s; give each field a buffer of its own", index,
                          index < buffers_.size() ? "another field's" : "not in the message"),
          0);
    }
    if (const size_t size = RopeSize(buffers_[index]); size != bytes_)
      return SizeError(column, size);
    return std::exchange(buffers_[index], {})[0];
  }

  absl::Status SizeError(const Column& column, size_t size) const {
    const std::string values =
        column.num_rows() > 1
            ? absl::StrCat("the shapes of its ", column.num_rows(), " samples need")
            : absl::StrCat(DTypeName(column[0].dtype), " of shape ", ShapeToString(column[0].shape),
                           " needs");
    return SampleError(
        first_sequence_, column.path,
        absl::StrFormat(
            "its buffer has %d bytes, but %s %d; correct the shape, the dtype or the buffer", size,
            values, column.size_bytes()));
  }

  std::vector<Rope>& buffers_;
  const uint64_t first_sequence_;
  const size_t max_rank_;
  absl::flat_hash_set<Path> paths_;
  ColumnBuilder column_;
  size_t bytes_ = 0;
};

// One value that doesn't parse would make its whole batch unreadable to a stock client.
absl::Status CheckMetadata(const Column& metadata, uint64_t first_sequence) {
  for (size_t row = 0; row < metadata.num_rows(); ++row) {
    const absl::string_view value = metadata[row].bytes();
    if (!IsValidValue({value.data(), value.size()})) {
      return SampleError(first_sequence + row, {},
                         absl::StrCat("its metadata is not a valid Value, or is nested over ",
                                      kMaxNesting, " deep; flatten it, and send text as UTF-8"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

void EncodePath(const Path& path, PathProto& out) {
  for (const PathSegment& segment : path.segments()) {
    switch (segment.kind) {
      case PathSegment::Kind::kName:
        out.Add()->set_name(segment.name);
        break;
      case PathSegment::Kind::kKey:
        out.Add()->set_key(segment.number);
        break;
      case PathSegment::Kind::kPosition:
        out.Add()->set_position(segment.number);
        break;
      case PathSegment::Kind::kPart:
        out.Add()->set_part(static_cast<v1::Part>(segment.number));
        break;
    }
  }
}

absl::StatusOr<Path> DecodePath(const PathProto& segments) {
  if (std::cmp_greater(segments.size(), kMaxNesting)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a path is nested over the limit of ", kMaxNesting, " deep; flatten it"));
  }
  std::vector<PathSegment> path;
  path.reserve(segments.size());
  for (const v1::PathSegment& segment : segments) {
    switch (segment.kind_case()) {
      case v1::PathSegment::kName:
        path.push_back(PathSegment::Name(segment.name()));
        break;
      case v1::PathSegment::kKey:
        path.push_back(PathSegment::Key(segment.key()));
        break;
      case v1::PathSegment::kPosition:
        path.push_back(PathSegment::Position(segment.position()));
        break;
      case v1::PathSegment::kPart:
        if (segment.part() < v1::PART_LAYOUT || segment.part() > v1::PART_CAT_DIM) {
          return absl::InvalidArgumentError(absl::StrCat("unknown part ",
                                                         static_cast<int>(segment.part()),
                                                         "; use one that data.proto lists"));
        }
        path.push_back(PathSegment::Of(static_cast<Part>(segment.part())));
        break;
      default:
        return absl::InvalidArgumentError("a path segment is empty; set its name, key or position");
    }
  }
  return Path(std::move(path));
}

absl::StatusOr<DType> DecodeDType(int number) {
  if (number > 0 && number <= v1::DTYPE_ABSENT) return static_cast<DType>(number);
  return absl::InvalidArgumentError(
      absl::StrCat("unknown dtype ", number, "; use one that data.proto lists"));
}

Frame EncodeChunk(Chunk chunk) {
  Frame frame;
  v1::CollateRequest request;
  v1::Chunk& header = *request.mutable_chunk();
  header.set_num_samples(chunk.num_samples);
  for (const Column& column : chunk.columns) EncodeColumn(column, *header.add_fields(), frame);
  frame.header = request.SerializeAsString();
  frame.metadata = std::move(chunk.metadata);
  return frame;
}

absl::StatusOr<Chunk> DecodeChunk(const v1::Chunk& header, Frame frame, uint64_t first_sequence) {
  Chunk chunk;
  chunk.num_samples = NumSamples(header);
  if (chunk.num_samples > kMaxSamples || std::cmp_greater(header.fields_size(), kMaxFields)) {
    return SampleError(first_sequence, {},
                       absl::StrCat("its chunk is over the limit of ", kMaxSamples, " samples or ",
                                    kMaxFields, " fields; send smaller chunks"));
  }
  if (const size_t values = frame.metadata.num_rows(); values != 0 && values != chunk.num_samples) {
    return SampleError(first_sequence, {},
                       absl::StrCat("its chunk has ", chunk.num_samples, " samples, but ", values,
                                    " metadata values; give one for each, or none"));
  }
  BW_RETURN_IF_ERROR(CheckMetadata(frame.metadata, first_sequence));
  chunk.ids.Append({.first_sequence = first_sequence, .count = chunk.num_samples});
  chunk.metadata = std::move(frame.metadata);
  ColumnDecoder decoder(frame, first_sequence, kMaxRank);
  chunk.columns.reserve(header.fields_size());
  for (const v1::Field& field : header.fields()) {
    BW_ASSIGN_OR_RETURN(chunk.columns.emplace_back(), decoder.Decode(field, chunk.num_samples));
  }
  BW_RETURN_IF_ERROR(decoder.CheckAllTaken(header, chunk));
  return chunk;
}

Frame EncodeBatch(Batch batch) {
  Frame frame;
  google::protobuf::Arena arena;
  v1::CollateResponse& response = NewMessage<v1::CollateResponse>(arena);
  v1::Batch& header = *response.mutable_batch();
  for (const Output& output : batch.outputs) {
    v1::Batch::Output& out = *header.add_outputs();
    out.set_kind(static_cast<v1::Batch::Output::Kind>(output.kind));
    out.set_entry_depth(output.entry_depth);
    if (output.kind != Output::Kind::kList)
      EncodePlacement(output.placement, *out.mutable_placement());
    EncodeColumn(output.values, *out.mutable_field(), frame);
  }
  EncodeIds(batch.sample_ids, *header.mutable_sample_ids());
  EncodeIds(batch.step_ids, *header.mutable_step_ids());
  header.set_global_num_samples(batch.global_num_samples());
  header.set_num_samples(batch.num_samples);
  header.set_num_repeats(batch.num_repeats);
  header.set_epoch(batch.epoch);
  header.set_step(batch.step);
  frame.header = response.SerializeAsString();
  frame.metadata = std::move(batch.metadata);
  return frame;
}

absl::StatusOr<Batch> DecodeBatch(const v1::Batch& header, Frame frame) {
  const auto malformed = [] { return absl::DataLossError("the server sent a malformed batch"); };
  Batch batch{.metadata = std::move(frame.metadata),
              .num_samples = header.num_samples(),
              .num_repeats = header.num_repeats(),
              .epoch = header.epoch(),
              .step = header.step()};
  size_t num_ids = 0;
  for (const v1::SampleRange& range : header.sample_ids()) {
    if (range.count() > batch.num_samples) return malformed();
    batch.sample_ids.Append({range.producer(), range.first_sequence(), range.count()});
    num_ids += range.count();
  }
  for (const v1::SampleRange& range : header.step_ids())
    batch.step_ids.Append({range.producer(), range.first_sequence(), range.count()});
  if (num_ids == 0 || num_ids != batch.num_samples || num_ids > kMaxSamples ||
      batch.num_repeats > num_ids ||
      (!batch.metadata.runs.empty() && batch.metadata.num_rows() != num_ids)) {
    return malformed();
  }
  ColumnDecoder decoder(frame, 0, kMaxRank + 1);
  for (const v1::Batch::Output& output : header.outputs()) {
    if (output.kind() < v1::Batch::Output::KIND_TENSOR ||
        output.kind() > v1::Batch::Output::KIND_LIST ||
        std::cmp_greater(output.entry_depth(), output.field().path_size())) {
      return malformed();
    }
    const auto kind = static_cast<Output::Kind>(output.kind());
    absl::StatusOr<Column> values =
        decoder.Decode(output.field(), kind == Output::Kind::kList ? batch.num_samples : 1);
    if (!values.ok()) return malformed();
    batch.outputs.push_back(
        {kind, *std::move(values), output.entry_depth(), DecodePlacement(output.placement())});
  }
  return batch;
}

}  // namespace batchwire
