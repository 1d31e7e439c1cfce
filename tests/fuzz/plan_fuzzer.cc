// Every strategy's planner, in each mode, and what becomes of its plans.
#include "absl/strings/match.h"
#include "core/collate/collator.h"
#include "core/tensor/integers.h"
#include "core/undo/undo.h"
#include "core/wire/data_codec.h"
#include "core/wire/spec_codec.h"
#include "tests/fuzz/cases.h"

namespace batchwire::fuzz {
namespace {

constexpr size_t kLargestRun = 32 * kKiB;

std::string CaseText(const Case& given) {
  std::string text = EncodeSpec({given.strategy}).strategy().ShortDebugString();
  for (const Column& column : given.samples.columns) {
    absl::StrAppend(&text, "\n", Quoted(column.path), ":");
    for (size_t row = 0; row < column.num_rows(); ++row) {
      const TensorView value = column[row];
      absl::StrAppend(&text, " ", DTypeName(value.dtype), ShapeToString(value.shape));
      if (IsConvertible(value.dtype) && value.size_bytes() > 0)
        absl::StrAppend(&text, " from ", ElementToString(value.dtype, value.data));
    }
  }
  return text;
}

// The samples as a session checks them: the first one's large values have no data.
Chunk WithFirstOutlined(const Chunk& samples) {
  Chunk outlined{samples.num_samples, samples.ids};
  for (const Column& column : samples.columns) {
    Column& copy = outlined.columns.emplace_back(column.path);
    copy.AppendRows(column, 0, 1);
    if (copy.size_bytes() > 256) copy.runs[0].data = nullptr;
    copy.AppendRows(column, 1, samples.num_samples);
  }
  return outlined;
}

void CheckRefusal(const absl::Status& status) {
  const bool is_expected =
      absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status) ||
      (absl::IsAborted(status) && absl::StrContains(status.message(), "plugin"));
  Require(is_expected, "a refusal has a documented code: " + status.ToString());
  if (!absl::IsAborted(status))
    Require(absl::StrContains(status.message(), "; "),
            "an error has a remedy: " + status.ToString());
}

// Whether an error depends on the whole batch, so that no check of arriving samples could find it.
bool DependsOnBatch(const absl::Status& status) {
  constexpr std::array kProblems = {"would change in",      "is not exact in", "size is \"bucket\"",
                                    "over 2^31 - 1 tokens", "limit of 64 TiB", "pattern differs"};
  return !absl::IsInvalidArgument(status) || std::ranges::any_of(kProblems, [&](const char* text) {
    return absl::StrContains(status.message(), text);
  });
}

// Bool indices and counts are promoted beside integers, but would fail in a batch of their own.
bool IsAboutPromotedBool(const absl::Status& status, const Chunk& samples) {
  return absl::StrContains(status.message(), "must be integers, but got bool") ||
         (absl::StrContains(status.message(), "is not a count") &&
          std::ranges::any_of(samples.columns, [&](const Column& column) {
            return absl::StrContains(status.message(), Quoted(column.path)) &&
                   std::ranges::contains(column.runs, DType::kBool, &Run::dtype);
          }));
}

void MarkWritten(size_t offset, size_t bytes, absl::Span<const Loop> loops, std::string& marks) {
  if (!loops.empty()) {
    for (size_t turn = 0; turn < loops[0].count; ++turn)
      MarkWritten(offset + turn * loops[0].stride, bytes, loops.subspan(1), marks);
    return;
  }
  Require(offset <= marks.size() && bytes <= marks.size() - offset, "writes stay in the output");
  Require(std::memchr(&marks[offset], 1, bytes) == nullptr, "no byte is written twice");
  std::memset(&marks[offset], 1, bytes);
}

void CheckWritesEachByteOnce(const Plan& plan) {
  for (const Plan::Target& target : plan.targets()) {
    Require(target.output.values.size_bytes() == target.size_bytes, "a size fits its shape");
    std::string marks(target.size_bytes, '\0');
    for (const Op& op : plan.ops(target)) MarkWritten(op.offset, op.bytes, plan.loops(op), marks);
    Require(marks.find('\0') == std::string::npos, "every byte is written");
  }
}

Batch ThroughTheWire(Batch batch) {
  Frame frame = FrameOf(MessageOf(EncodeBatch(std::move(batch))));
  v1::CollateResponse response;
  Require(response.ParseFromString(frame.header), "a batch's header parses");
  return RequireOk(DecodeBatch(response.batch(), std::move(frame)), "a client accepts the batch");
}

// `samples` from `first` on must be back in `undone`, unless converted, sorted or truncated.
void CheckRestored(const Chunk& samples, size_t first, const Chunk& undone, bool may_truncate) {
  for (const Column& column : undone.columns) {
    const auto source = std::ranges::find(samples.columns, column.path, &Column::path);
    if (column.path.IsSparsePart()) continue;
    Require(source != samples.columns.end(), "unbatching makes up no field");
    for (size_t row = 0; row < undone.num_samples; ++row) {
      const TensorView before = (*source)[first + row];
      const TensorView after = column[row];
      if (before.dtype == DType::kAbsent) continue;
      const bool is_whole =
          before.shape == after.shape || (before.size_bytes() == 0 && after.size_bytes() == 0);
      Require(is_whole || may_truncate, "unbatching restores shapes");
      if (before.dtype == after.dtype)
        Require(absl::StartsWith(before.bytes(), after.bytes()), "unbatching restores values");
    }
  }
}

// Undoing refuses counts beyond kMaxCount, which a few samples' may add up to.
bool HasHugeExtent(const Output& output) {
  return std::ranges::any_of(output.placement.extents,
                             [](int64_t extent) { return extent > kMaxCount / 8; });
}

void CheckUndoing(const Case& given, const Batch& batch) {
  if (std::ranges::any_of(batch.outputs, HasHugeExtent)) return;
  const bool may_truncate = FindKind<Pack>(given.strategy, [](const Pack& pack) {
                              return pack.overflow == Pack::Overflow::kTruncate;
                            }) != nullptr;
  CheckRestored(given.samples, 0, RequireOk(Unbatch(batch), "a batch unbatches"), may_truncate);
  const absl::StatusOr<std::vector<Batch>> parts = Split(batch, given.strategy, 2, /*even=*/false);
  // Packed samples are collated anew, where the strategy may name fields that are gone.
  if (!parts.ok() && FindKind<Pack>(given.strategy, [](const Pack&) { return true; }) != nullptr)
    return;
  RequireOk(parts.status(), "a batch splits");
  size_t first = 0;
  for (const Batch& part : *parts) {
    CheckRestored(given.samples, first, RequireOk(Unbatch(part), "a part unbatches"), may_truncate);
    first += part.num_samples;
  }
  Require(first == batch.num_samples, "the parts have all samples");
}

}  // namespace

void TestInput(absl::string_view input) {
  const Case given = ChooseCase(input);
  Explain([&] { return CaseText(given); });
  const absl::StatusOr<Collator> collator = Collator::Create(given.strategy);
  if (!collator.ok()) return Require(absl::IsInvalidArgument(collator.status()), "options' code");
  const auto plan_in = [&](Plan::Mode mode, const Chunk& samples) {
    Plan::Options options = given.options;
    options.mode = mode;
    absl::StatusOr<Plan> plan = collator->MakePlan(samples, options);
    if (!plan.ok()) CheckRefusal(plan.status());
    return plan;
  };
  const Chunk outlined = WithFirstOutlined(given.samples);
  const absl::StatusOr<Plan> checked = plan_in(Plan::Mode::kCheck, outlined);
  const absl::StatusOr<Plan> measured = plan_in(Plan::Mode::kMeasure, given.samples);
  absl::StatusOr<Plan> full = plan_in(Plan::Mode::kFull, given.samples);
  // A plugin's outputs are unknown until it runs, and can't be undone.
  const bool is_built_in =
      FindKind<Plugin>(given.strategy, [](const Plugin&) { return true; }) == nullptr;
  if (!full.ok()) {
    if (is_built_in && checked.ok() && !DependsOnBatch(full.status()))
      Require(!plan_in(Plan::Mode::kCheck, given.samples).ok(),
              "the check finds: " + full.status().ToString());
    return;
  }
  if (is_built_in) {
    if (!IsAboutPromotedBool(checked.status(), given.samples))
      RequireOk(checked.status(), "samples that collate pass the check");
    RequireOk(measured.status(), "samples that collate can be measured");
    Require(measured->size_bytes() == full->size_bytes(), "measuring finds the size");
    Require(measured->packed_rows() == full->packed_rows(), "measuring finds the rows");
  }
  if (full->size_bytes() > kLargestRun) return;
  CheckWritesEachByteOnce(*full);
  const Batch batch = ThroughTheWire(RunPlan(*full, given.samples));
  if (is_built_in) CheckUndoing(given, batch);
}

std::vector<std::string> Seeds() { return RandomInputs(256, 160); }

}  // namespace batchwire::fuzz
