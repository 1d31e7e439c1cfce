#include <map>

#include "absl/strings/str_format.h"
#include "core/base/status_macros.h"
#include "core/collate/pad_value.h"
#include "core/collate/planners.h"
#include "core/tensor/integers.h"

namespace batchwire {
namespace {

constexpr int64_t kMostTokens = INT32_MAX;  // The offsets are int32.

// A stretch of one sample, or of padding, in the rows taken end to end.
struct Segment {
  static constexpr int64_t kPadding = -1;

  int64_t sample = kPadding;
  int64_t from = 0;  // In the sample.
  int64_t length = 0;
  int64_t start = 0;
  int64_t number = 0;  // From 1 in each row, and 0 for padding.
};

using Rows = std::vector<std::vector<Segment>>;

struct Layout {
  Shape shape;  // Rows, and their length.
  // In the order of their starts. None is empty.
  std::vector<Segment> segments;
};

absl::Status TooManyTokens() {
  return absl::InvalidArgumentError(
      "a packed batch would have over 2^31 - 1 tokens; use smaller batches");
}

absl::StatusOr<std::vector<Segment>> Cut(const Pack& pack, const Field& field,
                                         const std::vector<int64_t>& lengths) {
  const int64_t longest = pack.length.value_or(kMostTokens);
  std::vector<Segment> pieces;
  for (int64_t sample = 0; sample < std::ssize(lengths); ++sample) {
    int64_t length = lengths[sample];
    if (length > longest && (pack.overflow == Pack::Overflow::kError || !pack.length)) {
      return field.Error(sample, absl::StrFormat("got %d tokens, but a row holds %d; raise length, "
                                                 "or set overflow to \"split\" or \"truncate\"",
                                                 length, longest));
    }
    if (pack.overflow == Pack::Overflow::kTruncate) length = std::min(length, longest);
    if (pieces.size() + length / longest > kMaxSamples) return TooManyTokens();
    for (int64_t from = 0; from < length; from += longest)
      pieces.push_back({sample, from, std::min(longest, length - from)});
  }
  return pieces;
}

// Longest first, each into the fullest row that has room for it.
Rows BestFit(std::vector<Segment> pieces, int64_t length) {
  std::ranges::stable_sort(pieces, std::greater(), &Segment::length);
  Rows rows(1);
  std::multimap<int64_t, size_t> rows_by_room = {{length, 0}};
  for (const Segment& piece : pieces) {
    auto row = rows_by_room.lower_bound(piece.length);
    if (row == rows_by_room.end()) {
      row = rows_by_room.emplace(length, rows.size());
      rows.emplace_back();
    }
    rows[row->second].push_back(piece);
    auto entry = rows_by_room.extract(row);
    entry.key() -= piece.length;
    rows_by_room.insert(std::move(entry));
  }
  return rows;
}

// Each after the last, or else in a new row. A piece that fills a row leaves the open one open.
Rows NextFit(const std::vector<Segment>& pieces, int64_t length) {
  Rows rows;
  size_t open = 0;
  int64_t room = 0;
  for (const Segment& piece : pieces) {
    if (piece.length == length) {
      rows.push_back({piece});
      continue;
    }
    if (piece.length > room) {
      open = rows.size();
      rows.emplace_back();
      room = length;
    }
    rows[open].push_back(piece);
    room -= piece.length;
  }
  return rows;
}

absl::StatusOr<Rows> FitRows(const std::vector<Segment>& pieces, int64_t length,
                             const Plan::Options& options) {
  Rows rows = BestFit(pieces, length);
  if (rows.size() > options.packed_rows) {
    if (Rows in_order = NextFit(pieces, length); in_order.size() < rows.size())
      rows = std::move(in_order);
  }
  if (options.fills_rows && rows.size() < options.packed_rows) {
    if (std::cmp_greater(options.packed_rows, kMostTokens / length)) return TooManyTokens();
    rows.resize(options.packed_rows);
  }
  return rows;
}

absl::StatusOr<Layout> Arrange(const Pack& pack, const std::vector<Segment>& pieces,
                               const Plan::Options& options) {
  BW_ASSIGN_OR_RETURN(const Rows rows,
                      pack.length ? FitRows(pieces, *pack.length, options) : Rows(1, pieces));
  Layout layout;
  int64_t end = 0;
  for (const std::vector<Segment>& row : rows) {
    const int64_t row_end = end + pack.length.value_or(0);
    for (int64_t number = 0; Segment segment : row) {
      segment.start = std::exchange(end, end + segment.length);
      segment.number = ++number;
      layout.segments.push_back(segment);
    }
    if (end < row_end)
      layout.segments.push_back({.length = row_end - end, .start = std::exchange(end, row_end)});
  }
  if (end > kMostTokens) return TooManyTokens();
  layout.shape = {std::ssize(rows), pack.length.value_or(end)};
  return layout;
}

absl::Status PlanPacked(const Field& field, const Layout& layout, const Pattern& padding,
                        Output::Kind kind, const Path& path, Plan& plan) {
  BW_ASSIGN_OR_RETURN(Shape shape, JoinedShape(field, 0));
  const size_t token_bytes = NumElements(ShapeView(shape).subspan(1)) * field.element_size();
  shape[0] = layout.shape[1];
  shape.insert(shape.begin(), layout.shape[0]);
  BW_RETURN_IF_ERROR(plan.AddTensor(kind, path, field.dtype, shape));
  if (!plan.records_ops()) return absl::OkStatus();

  const bool is_labels = path.name() == "labels" && field.rank() == 1 && IsInteger(field.dtype);
  std::vector<Segment> pieces = layout.segments;
  std::ranges::sort(pieces, {},
                    [](const Segment& segment) { return std::pair(segment.sample, segment.from); });
  Placement placement{Placement::Kind::kPacked};
  for (const Segment& piece : pieces) {
    const size_t offset = piece.start * token_bytes;
    const size_t bytes = piece.length * token_bytes;
    if (piece.sample == Segment::kPadding) {
      plan.Fill(offset, padding, bytes);
      continue;
    }
    const TensorView value = (*field.column)[piece.sample];
    const size_t hidden = is_labels ? token_bytes : 0;
    if (is_labels) {
      plan.Fill(offset, MakePattern(kIgnoredLabel, field.dtype).value_or(padding), hidden);
      placement.shifts.push_back(IntegerAt(value, piece.from).value_or(0));
    }
    plan.Copy(offset + hidden, value.data + piece.from * token_bytes + hidden, bytes - hidden);
    placement.extents.push_back(piece.length);
    placement.starts.push_back(piece.start);
    placement.owners.push_back(piece.sample);
  }
  plan.Place(std::move(placement));
  return absl::OkStatus();
}

// Carried along, a mask of ones would let documents attend to each other.
absl::Status DropAttentionMask(const Field& field, const Layout& layout, Plan& plan) {
  constexpr absl::string_view kProblem =
      "must be a vector of ones; remove the padding from samples before packing them";
  if (field.rank() != 1) return field.Error(field.model->first, kProblem);
  for (const Run& run : field.runs()) {
    if (run.data == nullptr || run.value_bytes == 0 || plan.mode() == Plan::Mode::kMeasure)
      continue;
    const Pattern one = MakePattern(int64_t{1}, run.dtype).value_or(Pattern{});
    const size_t size = ElementSize(run.dtype);
    if (std::memcmp(run.data, one.data(), size) == 0 &&
        std::memcmp(run.data, run.data + size, run.size_bytes() - size) == 0)
      continue;
    size_t at = 0;
    while (std::memcmp(run.data + at, one.data(), size) == 0) at += size;
    return field.Error(run.first + at / run.value_bytes, kProblem);
  }
  BW_RETURN_IF_ERROR(plan.AddTensor(Output::Kind::kTensor, field.path(), field.dtype, {0}));
  Placement placement{Placement::Kind::kOnes, 0, std::vector<int64_t>(field.num_samples())};
  for (const Segment& segment : layout.segments) {
    if (segment.sample != Segment::kPadding) placement.extents[segment.sample] += segment.length;
  }
  plan.Place(std::move(placement));
  return absl::OkStatus();
}

absl::Status PlanPositions(const Pack& pack, const Layout& layout, Plan& plan) {
  constexpr auto kGenerated = Output::Kind::kGenerated;
  const bool is_plain = pack.style == Pack::Style::kPlain;
  BW_RETURN_IF_ERROR(plan.AddTensor(kGenerated, {"position_ids"}, DType::kInt64, layout.shape));
  std::vector<int32_t> offsets = {0};
  int64_t longest = 0;
  for (const Segment& segment : layout.segments) {
    plan.Ramp(segment.start * sizeof(int64_t), pack.position_start, segment.length);
    offsets.push_back(static_cast<int32_t>(segment.start + segment.length));
    longest = std::max(longest, segment.length);
  }
  if (is_plain) {
    BW_RETURN_IF_ERROR(plan.AddTensor(kGenerated, {"segment_ids"}, DType::kInt64, layout.shape));
    for (const Segment& segment : layout.segments) {
      plan.Fill(segment.start * sizeof(int64_t), Int64Pattern(segment.number),
                segment.length * sizeof(int64_t));
    }
  }
  using Names = std::vector<const char*>;
  for (const char* name :
       is_plain ? Names{"cu_seqlens"} : Names{"cu_seq_lens_q", "cu_seq_lens_k"}) {
    BW_ASSIGN_OR_RETURN(std::byte * copy,
                        plan.AddComputed(kGenerated, {name}, DType::kInt32, {std::ssize(offsets)}));
    if (copy != nullptr) std::ranges::copy(offsets, reinterpret_cast<int32_t*>(copy));
  }
  for (const char* name : is_plain ? Names{"max_seqlen"} : Names{"max_length_q", "max_length_k"}) {
    BW_RETURN_IF_ERROR(plan.AddTensor(kGenerated, {name}, DType::kInt64, {}));
    plan.Fill(0, Int64Pattern(longest), sizeof(longest));
  }
  return absl::OkStatus();
}

absl::Status MakeLabels(const FieldGroup& group, const Layout& layout, Plan& plan) {
  const auto find = [&](absl::string_view name) {
    return std::ranges::find(group.tensors, name,
                             [](const Field& field) { return field.path().name(); });
  };
  if (find("labels") != group.tensors.end()) return absl::OkStatus();
  const auto tokens = find("input_ids");
  if (tokens == group.tensors.end() || tokens->rank() != 1) {
    return absl::InvalidArgumentError(
        "style=\"hf\" needs labels, or a vector named input_ids to make them from; add one");
  }
  BW_ASSIGN_OR_RETURN(const Field labels,
                      MakeField(*tokens->column, *group.ids, DType::kInt64, plan));
  return PlanPacked(labels, layout, Int64Pattern(kIgnoredLabel), Output::Kind::kGenerated,
                    {"labels"}, plan);
}

}  // namespace

absl::Status Validate(const Pack& pack) {
  if (!pack.length || (*pack.length >= 1 && *pack.length <= kMostTokens)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("Pack's length is %d, but must be from 1 to 2^31 - 1", *pack.length));
}

absl::Status PlanFields(const Pack& pack, const FieldGroup& group, Plan& plan) {
  if (group.tensors.empty())
    return absl::InvalidArgumentError(
        "Pack has no sequence to pack; give the samples a vector of tokens");
  const Field& leader = group.tensors.front();
  const std::vector<int64_t> lengths = leader.Extents(0);
  BW_ASSIGN_OR_RETURN(std::vector<Segment> pieces, Cut(pack, leader, lengths));
  // On arrival each sample is checked alone, and many together may be more than a batch holds.
  if (plan.mode() == Plan::Mode::kCheck) pieces.clear();
  BW_ASSIGN_OR_RETURN(const Layout layout, Arrange(pack, pieces, plan.options()));
  if (pack.length) plan.NotePackedRows(layout.shape[0]);

  for (Field field : group.tensors) {
    const std::vector<int64_t> own = field.Extents(0);
    if (const auto [ours, theirs] = std::ranges::mismatch(own, lengths); ours != own.end()) {
      return field.Error(
          ours - own.begin(),
          absl::StrFormat(
              "got length %d, but field %s has %d; give it a strategy of its own with fields=",
              *ours, Quoted(leader.path()), *theirs));
    }
    if (field.path().name() == "attention_mask") {
      BW_RETURN_IF_ERROR(DropAttentionMask(field, layout, plan));
      continue;
    }
    if (field.path().name() == "labels" && field.rank() == 1 && IsUnsigned(field.dtype)) {
      BW_ASSIGN_OR_RETURN(field, MakeField(*field.column, *group.ids, DType::kInt64, plan));
    }
    BW_ASSIGN_OR_RETURN(const Pattern padding, ChoosePadding(pack.value, group, field, plan));
    BW_RETURN_IF_ERROR(
        PlanPacked(field, layout, padding, Output::Kind::kTensor, field.path(), plan));
  }
  if (pack.style == Pack::Style::kHuggingFace) BW_RETURN_IF_ERROR(MakeLabels(group, layout, plan));
  return PlanPositions(pack, layout, plan);
}

}  // namespace batchwire
