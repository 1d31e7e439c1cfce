#include "tests/fuzz/samples.h"

#include <map>
#include <numeric>

#include "core/collate/sparse_matrix.h"

namespace batchwire::fuzz {
namespace {

using Numbers = std::vector<int64_t>;

// One field of one sample.
struct Draft {
  Path path;
  DType dtype = DType::kInt64;
  Shape shape = {};
  // Repeated as often as the shape needs.
  Numbers numbers = {};
};

struct DraftSample {
  // Extents that its fields can share.
  int64_t nodes = 0;
  int64_t edges = 0;
  std::vector<Draft> fields;
};

using Drafts = std::vector<DraftSample>;

int64_t ChooseExtreme(Choices& choices) {
  return choices.Pick<int64_t>({-1, 127, 256, 65'520, INT32_MAX, int64_t{1} << 31, kMaxCount,
                                kMaxCount + 1, int64_t{1} << 43, int64_t{1} << 46,
                                (int64_t{1} << 53) + 1, INT64_MAX, INT64_MIN});
}

Numbers ChooseNumbers(Choices& choices, size_t count, int64_t limit) {
  Numbers numbers(count);
  for (int64_t& number : numbers) number = choices.Below(std::clamp<int64_t>(limit, 1, 256));
  return numbers;
}

DType ChooseIndexType(Choices& choices) {
  return choices.Pick({DType::kInt64, DType::kInt64, DType::kInt32, DType::kInt8, DType::kUint8,
                       DType::kUint64, DType::kInt16});
}

void AddTensors(Choices& choices, const Path& path, Drafts& samples) {
  enum Extent : uint8_t { kNodes, kEdges, kTwo, kOne, kThree, kAny, kLong, kZero, kNumExtents };
  const DType dtype = ChooseDType(choices);
  Numbers axes = ChooseNumbers(choices, choices.Pick({1, 2, 0, 3}), kNumExtents);
  if (IsOpaque(dtype)) axes.resize(1);
  if (dtype > DType::kEmptyList) axes.clear();
  for (DraftSample& sample : samples) {
    Draft& draft = sample.fields.emplace_back(Draft{path, dtype});
    for (const int64_t axis : axes) {
      const int64_t longer = draft.shape.empty() ? 70 : 4;
      const Numbers extents = {sample.nodes, sample.edges, 2, 1, 3, 0, longer, 0};
      draft.shape.push_back(axis == kAny ? choices.Below(5) : extents[axis]);
    }
    draft.numbers =
        path.name() == "attention_mask" ? Numbers{1} : ChooseNumbers(choices, 3, sample.nodes);
  }
}

void AddEdges(Choices& choices, const Path& path, Drafts& samples) {
  const DType dtype = ChooseIndexType(choices);
  for (DraftSample& sample : samples) {
    const int64_t edges = sample.nodes == 0 ? 0 : sample.edges;
    sample.fields.push_back({path, dtype, {2, edges}, ChooseNumbers(choices, 3, sample.nodes)});
  }
}

// A node count, or a rule for the field at `path`.
void AddOverrides(Choices& choices, const Path& path, Drafts& samples) {
  const Part part = choices.Pick({Part::kIncrement, Part::kCatDim, Part::kNodeCount});
  const size_t depth = path.empty() ? 0 : path.size() - 1;
  Path full = path.Prefix(depth).Child(PathSegment::Of(part));
  if (part != Part::kNodeCount) full = full.Join(path.Suffix(depth));
  const Shape shape = part == Part::kIncrement && choices.OneIn(2) ? Shape{2} : Shape{};
  const int64_t dim = choices.Pick({-1, 0, 1, 2, -2});
  for (DraftSample& sample : samples) {
    sample.fields.push_back(
        {full, DType::kInt64, shape, {part == Part::kCatDim ? dim : sample.nodes}});
  }
}

// Every index part that a matrix with these entries could have, in any layout.
std::map<Part, Numbers> PartsOf(const std::vector<std::array<int64_t, 2>>& entries,
                                std::array<int64_t, 2> size) {
  std::map<Part, Numbers> parts;
  for (const size_t axis : {0, 1}) {
    Numbers& index = parts[IndexPart(axis)];
    Numbers counts(size[axis]);
    for (const auto& entry : entries) ++counts[index.emplace_back(entry[axis])];
    parts[PointerPart(axis)] = Offsets(counts);
    parts[axis == 0 ? Part::kRowcount : Part::kColcount] = counts;
  }
  Numbers order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  parts[Part::kCsr2csc] = parts[Part::kCsc2csr] = order;
  return parts;
}

// Each bit of `caches` stands for a part that the layout may or may not have.
bool HasPart(SparseLayout layout, Part part, int caches) {
  const size_t major = MajorAxis(layout);
  if (part == IndexPart(1 - major)) return true;
  if (layout == SparseLayout::kCoo) return part == Part::kRow;
  if (layout != SparseLayout::kSorted) return part == PointerPart(major);
  if (part == Part::kRow) return caches % 4 != 1;
  if (part == Part::kRowptr) return caches % 4 != 0;
  return (caches >> (static_cast<int>(part) - 5) & 1) != 0;
}

void AddMatrices(Choices& choices, const Path& path, Drafts& samples) {
  const int usual_layout = choices.Below(4);
  const bool mixes_layouts = choices.OneIn(4);
  const bool shares_pattern = choices.OneIn(3);
  const int caches = choices.Below(256);
  const DType index_type = ChooseIndexType(choices);
  const int value_rank = choices.Below(4);
  const DType value_type = ChooseDType(choices);
  std::array<int64_t, 2> size = {};
  std::vector<std::array<int64_t, 2>> entries;
  for (DraftSample& sample : samples) {
    if (!shares_pattern || &sample == samples.data()) {
      size = {sample.nodes, choices.Pick<int64_t>({3, 1, 0, 2, 40})};
      entries.resize(size[0] * size[1] == 0 ? 0 : sample.edges);
      for (auto& entry : entries) entry = {choices.Below(size[0]), choices.Below(size[1])};
    }
    const int number = 1 + (mixes_layouts ? choices.Below(4) : usual_layout);
    const auto layout = static_cast<SparseLayout>(number);
    if (layout != SparseLayout::kCoo)
      std::ranges::stable_sort(entries, {}, [&](auto entry) { return entry[MajorAxis(layout)]; });
    sample.fields.push_back({PartPath(path, Part::kLayout), DType::kInt64, {}, {number}});
    sample.fields.push_back({PartPath(path, Part::kRows), DType::kInt64, {}, {size[0]}});
    sample.fields.push_back({PartPath(path, Part::kCols), DType::kInt64, {}, {size[1]}});
    for (const auto& [part, numbers] : PartsOf(entries, size)) {
      if (HasPart(layout, part, caches))
        sample.fields.push_back({PartPath(path, part), index_type, {std::ssize(numbers)}, numbers});
    }
    if (value_rank == 0) continue;
    Shape shape(value_rank, 2);
    shape[0] = std::ssize(entries);
    sample.fields.push_back({PartPath(path, Part::kValues), value_type, shape, {1, 2, 3}});
  }
}

void AddField(Choices& choices, Drafts& samples) {
  const Path path = ChoosePath(choices);
  const int form = choices.Below(8);
  if (form == 7) return AddOverrides(choices, path, samples);
  if (form == 6 || (form < 5 && path.name() == "adj")) return AddMatrices(choices, path, samples);
  if (form < 5 && path.name() == "edge_index") return AddEdges(choices, path, samples);
  if (form == 5 || path.name() != "num_nodes") return AddTensors(choices, path, samples);
  for (DraftSample& sample : samples)
    sample.fields.push_back({path, DType::kInt64, {}, {sample.nodes}});
}

void Damage(Choices& choices, std::vector<Draft>& fields) {
  if (fields.empty()) return;
  Draft& draft = fields[choices.Below(std::min<size_t>(fields.size(), 256))];
  switch (choices.Below(9)) {
    case 0:
      draft.dtype = ChooseDType(choices);
      return;
    case 1:
      draft.numbers.resize(std::max<size_t>(draft.numbers.size(), 1));
      draft.numbers[choices.Below(draft.numbers.size())] =
          choices.OneIn(2) ? choices.Below(8) : ChooseExtreme(choices);
      return;
    case 2:
      draft.shape.resize(choices.Below(4));
      for (int64_t& extent : draft.shape) extent = choices.Below(4);
      return;
    case 3:
      draft = {draft.path, DType::kEmptyList, {0}};
      return;
    case 4:
      draft.shape.resize(choices.Pick<size_t>({2, 3, kMaxRank}), 1);
      draft.shape[choices.Below(draft.shape.size())] = ChooseExtreme(choices);
      draft.shape[choices.Below(draft.shape.size())] = 0;
      return;
    case 5:
      draft.path = draft.path.Prefix(choices.Below(draft.path.size() + 1))
                       .Child(PathSegment::Of(static_cast<Part>(1 + choices.Below(15))));
      if (choices.OneIn(2)) draft.path = draft.path.Join(ChoosePath(choices));
      return;
    case 6:
      draft = {draft.path.Prefix(choices.Below(draft.path.size() + 1)), DType::kEmptyRecord};
      return;
    default:
      const Path lost = draft.path.Prefix(choices.Below(draft.path.size() + 1));
      std::erase_if(fields, [&](const Draft& field) { return field.path.StartsWith(lost); });
  }
}

// Numbers that the dtype can't hold leave arbitrary bits.
std::vector<std::byte> BytesOf(const Draft& draft, size_t size) {
  std::vector<std::byte> bytes(size);
  const size_t step = ElementSize(draft.dtype);
  std::vector<Pattern> patterns;
  for (const int64_t number : draft.numbers) {
    const auto exact = IsNumeric(draft.dtype) ? MakePattern(number, draft.dtype) : std::nullopt;
    patterns.push_back(exact.value_or(Int64Pattern(number)));
  }
  for (size_t at = 0; at < size && !patterns.empty(); at += step)
    std::memcpy(&bytes[at], patterns[at / step % patterns.size()].data(), step);
  return bytes;
}

// Leaves out the fields that no chunk could hold.
void AddSample(const std::vector<Draft>& drafts, ChunkBuilder& builder) {
  std::vector<std::vector<std::byte>> values;
  std::vector<FieldView> views;
  for (const Draft& draft : drafts) {
    const absl::StatusOr<size_t> size = CheckedByteSize(draft.dtype, draft.shape);
    const auto is_taken = [&](const FieldView& view) { return *view.path == draft.path; };
    if (!size.ok() || *size > 4 * kKiB || std::ranges::any_of(views, is_taken)) continue;
    values.push_back(BytesOf(draft, *size));
    views.push_back({&draft.path, {draft.dtype, draft.shape, values.back().data()}});
  }
  RequireOk(builder.Add(views), "a sample with valid shapes is added");
}

// The pool's buffers have slack, in which AddressSanitizer would miss a stray read.
Column WithExactBuffer(const Column& column) {
  ColumnBuilder layout(column.path);
  for (const Run& run : column.runs) layout.Describe(run.first, run.dtype, run.shape(), run.count);
  Column exact = layout.Finish(column.num_rows());
  const std::byte* data = column.buffer.data();
  const auto copy = std::make_shared<std::vector<std::byte>>(data, data + column.size_bytes());
  exact.Attach(Buffer(copy, copy->data(), copy->size()));
  return exact;
}

}  // namespace

Path ChoosePath(Choices& choices) {
  const Path store = choices.Pick<Path>({{}, {}, {}, {}, {}, {"a"}, {"b"}, {"a__to__b"}});
  const char* name = choices.Pick({"x", "edge_index", "adj", "num_nodes", "input_ids", "labels",
                                   "attention_mask", "pos", "y", "own_index", "special_tokens_mask",
                                   "batch", "a.x", "position", "key", "whole"});
  if (absl::string_view(name) == "position") return store.Child(PathSegment::Position(0));
  if (absl::string_view(name) == "key") return store.Child(PathSegment::Key(0));
  return absl::string_view(name) == "whole" ? store : store.Child(PathSegment::Name(name));
}

DType ChooseDType(Choices& choices) {
  const int number = choices.Below(48);
  if (number >= 1 && number <= static_cast<int>(DType::kAbsent)) return static_cast<DType>(number);
  return number % 4 == 3 ? DType::kFloat32 : DType::kInt64;
}

Chunk ChooseSamples(Choices& choices) {
  Drafts samples(1 + choices.Below(5));
  for (DraftSample& sample : samples) {
    sample.nodes = choices.Pick({2, 2, 3, 1, 0, 5, 3, 70});
    sample.edges = choices.Pick({2, 1, 0, 3, 6});
  }
  for (int count = 1 + choices.Below(6); count > 0; --count) AddField(choices, samples);
  for (int count = choices.Pick({0, 0, 0, 1, 1, 2, 3, 5}); count > 0; --count) {
    if (!choices.OneIn(3)) {
      Damage(choices, samples[choices.Below(samples.size())].fields);
      continue;
    }
    // What is wrong in all samples alike gets further.
    const Choices start = choices;
    for (DraftSample& sample : samples) Damage(choices = start, sample.fields);
  }
  ChunkBuilder builder;
  for (const DraftSample& sample : samples) AddSample(sample.fields, builder);
  Chunk chunk = builder.Finish();
  for (Column& column : chunk.columns) column = WithExactBuffer(column);
  return chunk;
}

}  // namespace batchwire::fuzz
