#include "core/wire/progress_codec.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/wire/data_codec.h"

namespace batchwire {
namespace {

using RangesProto = google::protobuf::RepeatedPtrField<v1::SampleRange>;

constexpr uint32_t kCheckpointVersion = 1;
// Far enough below 2^64 that counting on from there cannot overflow.
constexpr uint64_t kLargestCount = uint64_t{1} << 62;

absl::Status BadState(absl::string_view problem) {
  return absl::InvalidArgumentError(absl::StrCat("the state to resume from is damaged: ", problem,
                                                 "; pass what state_dict() returned"));
}

template <typename Message>
void EncodeSet(const SequenceSet& set, Message& out) {
  out.set_watermark(set.watermark());
  for (const uint64_t number : set.Exceptions()) out.add_exceptions(number);
}

template <typename Message>
absl::StatusOr<SequenceSet> DecodeSet(const Message& message, absl::string_view owner) {
  if (message.watermark() > kLargestCount)
    return BadState(absl::StrCat("the watermark of ", owner, " is too large"));
  for (const uint64_t number : message.exceptions()) {
    if (number >= message.watermark())
      return BadState(absl::StrCat("the exception ", number, " of ", owner,
                                   " is not below its watermark of ", message.watermark()));
  }
  return SequenceSet(message.watermark(), message.exceptions());
}

std::string EncodeOutline(const Chunk& outline) {
  v1::Outline message;
  for (const Column& column : outline.columns) {
    const TensorView value = column[0];
    v1::Outline::Field& field = *message.add_fields();
    EncodePath(column.path, *field.mutable_path());
    field.set_dtype(static_cast<v1::Dtype>(value.dtype));
    field.mutable_shape()->Add(value.shape.begin(), value.shape.end());
    if (value.data != nullptr && value.size_bytes() <= kLargestOutlined)
      field.set_value(std::string(value.bytes()));
  }
  return message.SerializeAsString();
}

absl::StatusOr<Column> DecodeOutlined(const v1::Outline::Field& field) {
  BW_ASSIGN_OR_RETURN(Path path, DecodePath(field.path()));
  BW_ASSIGN_OR_RETURN(const DType dtype, DecodeDType(field.dtype()));
  BW_ASSIGN_OR_RETURN(const size_t size, CheckedByteSize(dtype, field.shape()));
  if (field.value().size() != (size <= kLargestOutlined ? size : 0))
    return absl::InvalidArgumentError("a value does not match its shape");
  ColumnBuilder column(std::move(path));
  if (size > kLargestOutlined) {
    column.Describe(0, dtype, field.shape());
  } else {
    BW_RETURN_IF_ERROR(column.Reserve(size));
    column.Copy(0,
                {dtype, field.shape(), reinterpret_cast<const std::byte*>(field.value().data())});
  }
  return column.Finish(1);
}

// Null if the message has none.
template <typename Message>
absl::StatusOr<std::shared_ptr<const Chunk>> DecodeSchema(const Message& owner) {
  if (!owner.has_schema()) return nullptr;
  const auto malformed = [] { return BadState("its schema is malformed"); };
  v1::Outline message;
  if (!message.ParseFromString(owner.schema()) ||
      std::cmp_greater(message.fields_size(), kMaxFields))
    return malformed();
  Chunk outline{.num_samples = 1, .ids = SampleIds({.count = 1})};
  absl::flat_hash_set<Path> paths;
  for (const v1::Outline::Field& field : message.fields()) {
    absl::StatusOr<Column> column = DecodeOutlined(field);
    if (!column.ok() || !paths.insert(column->path).second) return malformed();
    outline.columns.push_back(*std::move(column));
  }
  return std::make_shared<const Chunk>(std::move(outline));
}

void EncodeRange(const SampleRange& range, v1::SampleRange& out) {
  out.set_producer(range.producer);
  out.set_first_sequence(range.first_sequence);
  out.set_count(range.count);
}

void EncodeRanges(const SampleIds& ids, RangesProto& out) {
  for (const SampleRange& range : ids.ranges()) EncodeRange(range, *out.Add());
}

absl::StatusOr<SampleIds> DecodeRanges(const RangesProto& ranges, uint64_t most) {
  SampleIds ids;
  for (const v1::SampleRange& range : ranges) {
    if (range.count() == 0 || range.count() > most || range.first_sequence() > kLargestCount)
      return BadState("a record has a range of samples that no step could have");
    most -= range.count();
    ids.Append({range.producer(), range.first_sequence(), range.count()});
  }
  return ids;
}

// A record that leaps far past a watermark would make an exception of all in between.
absl::Status CheckExceptions(const History& history, uint64_t most) {
  std::map<uint32_t, uint64_t> watermarks;
  for (const auto& [producer, set] : history.base().settled) watermarks[producer] = set.watermark();
  uint64_t finished = history.base().finished.watermark();
  uint64_t count = 0;
  const auto pass = [&](uint64_t& watermark, SequenceSet::Span span, uint64_t more) {
    count += std::min(span.begin - std::min(span.begin, watermark) + more, most + 1);
    watermark = std::max(watermark, span.end);
  };
  for (const History::Record& record : history.records()) {
    for (const uint64_t producer : record->finished) pass(finished, {producer, producer + 1}, 0);
    for (const SampleRange& range : record->skipped.ranges())
      pass(watermarks[range.producer], SpanOf(range), 0);
    // Forming the step again makes exceptions of its own samples too.
    for (const SampleRange& range : record->ids.ranges())
      pass(watermarks[range.producer], SpanOf(range), range.count);
    if (record->epoch_end) watermarks.clear();
  }
  return count <= most ? absl::OkStatus()
                       : BadState("its records span more samples than a session holds");
}

}  // namespace

void Encode(const Checkpoint& checkpoint, v1::Checkpoint& out) {
  out.set_version(kCheckpointVersion);
  out.set_epoch(checkpoint.position.epoch);
  out.set_step(checkpoint.position.index);
  out.set_num_producers(checkpoint.num_producers);
  for (const auto& [index, settled] : checkpoint.settled) {
    v1::Checkpoint::Producer& producer = *out.add_producers();
    producer.set_index(index);
    EncodeSet(settled, producer);
  }
  Encode(checkpoint.summary, *out.mutable_summary());
  if (checkpoint.schema != nullptr) out.set_schema(EncodeOutline(*checkpoint.schema));
}

absl::StatusOr<Checkpoint> Decode(const v1::Checkpoint& message) {
  if (message.version() > kCheckpointVersion) {
    return absl::UnimplementedError(
        absl::StrCat("the state to resume from has version ", message.version(),
                     ", but this batchwire knows only ", kCheckpointVersion, "; upgrade it"));
  }
  if (message.version() == 0 && message.ByteSizeLong() > 0) return BadState("it has no version");
  if (std::max(message.epoch(), message.step()) > kLargestCount)
    return BadState("its epoch or step is too large");
  Checkpoint checkpoint{.position = {message.epoch(), message.step()},
                        .num_producers = message.num_producers(),
                        .summary = Decode(message.summary())};
  for (const v1::Checkpoint::Producer& producer : message.producers()) {
    const std::string name = absl::StrCat("producer ", producer.index());
    if (producer.index() >= (message.num_producers() > 0 ? message.num_producers() : INT32_MAX))
      return BadState(absl::StrCat(name, " is beyond its num_producers"));
    BW_ASSIGN_OR_RETURN(SequenceSet settled, DecodeSet(producer, name));
    if (!checkpoint.settled.emplace(producer.index(), std::move(settled)).second)
      return BadState(absl::StrCat("it has ", name, " twice"));
  }
  if (message.step() == 0 && !checkpoint.settled.empty())
    return BadState("it has settled samples before the epoch's first step");
  BW_ASSIGN_OR_RETURN(checkpoint.schema, DecodeSchema(message));
  return checkpoint;
}

void Encode(const StepRecord& record, v1::StepRecord& out) {
  out.mutable_batch_sizes()->Add(record.batch_sizes.begin(), record.batch_sizes.end());
  if (record.filler) EncodeRange(*record.filler, *out.mutable_filler());
  out.set_bucket(record.bucket);
  EncodeRanges(record.skipped, *out.mutable_skipped());
  out.mutable_finished()->Add(record.finished.begin(), record.finished.end());
  if (record.schema != nullptr) out.set_schema(EncodeOutline(*record.schema));
  if (record.epoch_end) Encode(*record.epoch_end, *out.mutable_epoch_end());
}

absl::StatusOr<StepRecord> Decode(const v1::StepRecord& message, Position position) {
  StepRecord record{.position = position,
                    .batch_sizes = {message.batch_sizes().begin(), message.batch_sizes().end()},
                    .bucket = message.bucket(),
                    .finished = {message.finished().begin(), message.finished().end()}};
  BW_ASSIGN_OR_RETURN(record.ids, DecodeRanges(message.ids(), kLargestCount));
  BW_ASSIGN_OR_RETURN(record.skipped, DecodeRanges(message.skipped(), kLargestCount));
  BW_ASSIGN_OR_RETURN(record.schema, DecodeSchema(message));
  if (message.has_filler())
    record.filler = {message.filler().producer(),
                     std::min(message.filler().first_sequence(), kLargestCount), 1};
  if (message.has_epoch_end()) record.epoch_end = Decode(message.epoch_end());
  return record;
}

void Encode(const History& history, v1::History& out) {
  Encode(history.base(), *out.mutable_base());
  EncodeSet(history.base().finished, *out.mutable_finished());
  for (const History::Record& record : history.records()) {
    v1::StepRecord& message = *out.add_records();
    Encode(*record, message);
    EncodeRanges(record->ids, *message.mutable_ids());
  }
}

absl::StatusOr<History> Decode(const v1::History& message, uint64_t most_samples) {
  BW_ASSIGN_OR_RETURN(Checkpoint base, Decode(message.base()));
  BW_ASSIGN_OR_RETURN(base.finished, DecodeSet(message.finished(), "the finished producers"));
  History history(std::move(base));
  for (const v1::StepRecord& each : message.records()) {
    BW_ASSIGN_OR_RETURN(StepRecord record, Decode(each, history.end()));
    history.Add(std::make_shared<const StepRecord>(std::move(record)));
  }
  BW_RETURN_IF_ERROR(CheckExceptions(history, most_samples));
  return history;
}

void Encode(const Roll& roll, v1::Roll& out) {
  out.set_version(roll.version);
  out.mutable_producers()->insert(roll.producers.begin(), roll.producers.end());
  out.set_next_index(roll.next_index);
  out.set_is_finishing(roll.is_finishing);
  out.set_is_complete(roll.is_complete);
}

Roll Decode(const v1::Roll& message) {
  return {message.version(),
          {message.producers().begin(), message.producers().end()},
          message.next_index(),
          message.is_finishing(),
          message.is_complete()};
}

void Encode(const Recollection& recollection, v1::Recollection& out) {
  Encode(recollection.retired, *out.mutable_retired());
  Encode(recollection.sent, *out.mutable_sent());
  Encode(recollection.inherited, *out.mutable_inherited());
  Encode(recollection.history, *out.mutable_history());
  Encode(recollection.acknowledged, *out.mutable_acknowledged());
  if (recollection.roll) Encode(*recollection.roll, *out.mutable_roll());
}

absl::StatusOr<Recollection> Decode(const v1::Recollection& message, uint64_t most_samples) {
  BW_ASSIGN_OR_RETURN(History history, Decode(message.history(), most_samples));
  return Recollection{Decode(message.retired()),
                      Decode(message.sent()),
                      Decode(message.inherited()),
                      std::move(history),
                      Decode(message.acknowledged()),
                      message.has_roll() ? std::optional(Decode(message.roll())) : std::nullopt};
}

void Encode(const Release& release, v1::Release& out) {
  Encode(release.before, *out.mutable_before());
  for (const Position first : release.chunks) Encode(first, *out.add_chunks());
  Encode(release.retired, *out.mutable_retired());
}

Release Decode(const v1::Release& message) {
  Release release{.before = Decode(message.before()), .retired = Decode(message.retired())};
  for (const v1::Position& first : message.chunks()) release.chunks.push_back(Decode(first));
  return release;
}

}  // namespace batchwire
