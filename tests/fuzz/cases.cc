#include "tests/fuzz/cases.h"

#include <cmath>

#include "core/base/status_macros.h"
#include "core/collate/custom.h"
#include "core/execute/cpu.h"
#include "tests/fuzz/samples.h"

namespace batchwire::fuzz {
namespace {

// Returns the first sample's tensors, or fails if it is given any option.
class FirstSample final : public CustomStrategy {
 public:
  absl::Status Collate(const Chunk& samples, const Options& options,
                       BatchWriter& batch) const override {
    if (!options.empty()) return absl::InvalidArgumentError("it takes no options");
    for (const Column& column : samples.columns) {
      const TensorView value = column[0];
      if (!IsNumeric(value.dtype)) continue;
      BW_ASSIGN_OR_RETURN(std::byte * memory, batch.Add(column.path, value.dtype, value.shape));
      std::copy_n(value.data, value.size_bytes(), memory);
    }
    return absl::OkStatus();
  }
};

int ChooseDim(Choices& choices) {
  return choices.Pick({0, 0, 0, 0, 1, 1, -1, -1, 2, -2, 3, -3, 31, -32, INT32_MAX, INT32_MIN});
}

std::string ChooseOutputName(Choices& choices) { return choices.Pick({"", "one", "two", "x"}); }

// Mostly names a field of the samples, or a container of one, as seen from `depth` segments down.
Selector ChooseSelector(Choices& choices, const Chunk& samples, size_t depth) {
  Path path;
  if (!samples.columns.empty() && !choices.OneIn(8)) {
    path = samples.columns[choices.Below(std::min<size_t>(samples.columns.size(), 256))].path;
    if (path.IsSparsePart()) path = path.Prefix(path.size() - 1);
    path = path.Suffix(std::min(depth + (choices.OneIn(8) ? 1 : 0), path.size()));
    if (path.size() > 1 && choices.OneIn(2)) path = path.Prefix(1);
  }
  if (path.empty()) path = ChoosePath(choices);
  if (path.empty()) return "x";
  return choices.OneIn(2) ? Selector(path) : Selector(path.ToString());
}

std::optional<Number> ChoosePadValue(Choices& choices) {
  if (!choices.OneIn(3)) return std::nullopt;
  return choices.Pick<Number>({int64_t{1}, int64_t{-1}, int64_t{300}, INT64_MIN, UINT64_MAX, 0.5,
                               -0.0, 1e-40, 448.0, 1e300, HUGE_VAL, std::nan("")});
}

Pad::Extents ChooseExtents(Choices& choices) {
  const auto choose = [&] {
    return choices.Pick<int64_t>({8, 1, 3, Pad::kUnset, Pad::kBucket, 0, 71, int64_t{1} << 46});
  };
  if (!choices.OneIn(3)) return Pad::kUnset;
  if (!choices.OneIn(2)) return choose();
  std::vector<int64_t> each(choices.Below(4));
  std::ranges::generate(each, choose);
  return each;
}

Pad ChoosePad(Choices& choices) {
  Pad pad{.value = ChoosePadValue(choices),
          .dims = std::vector<int>(choices.Pick({0, 0, 1, 2})),
          .side = choices.Pick({Pad::Side::kRight, Pad::Side::kLeft}),
          .size = ChooseExtents(choices),
          .multiple_of = ChooseExtents(choices),
          .mask = ChooseOutputName(choices),
          .lengths = ChooseOutputName(choices)};
  for (int& dim : pad.dims) dim = ChooseDim(choices);
  return pad;
}

Pack ChoosePack(Choices& choices) {
  return {.length = choices.Pick<std::optional<int64_t>>({{}, {}, 1, 2, 4, 7, 80, INT32_MAX, 0}),
          .value = ChoosePadValue(choices),
          .overflow = static_cast<Pack::Overflow>(1 + choices.Below(3)),
          .position_start = choices.Pick({0, 2, INT32_MAX, INT32_MIN}),
          .style = choices.Pick({Pack::Style::kPlain, Pack::Style::kHuggingFace})};
}

Graph ChooseGraph(Choices& choices, absl::FunctionRef<Selector()> selector) {
  Graph graph;
  for (int count = choices.Pick({0, 0, 1, 2}); count > 0; --count)
    graph.follow_batch.push_back(selector());
  for (int count = choices.Pick({0, 0, 1, 2}); count > 0; --count) {
    Graph::Index& index = graph.index.emplace_back(Graph::Index{selector()});
    for (int rows = choices.Below(4); rows > 0; --rows) index.counted.push_back(selector());
  }
  if (choices.OneIn(4)) graph.nodes = selector();
  return graph;
}

Strategy ChooseStrategy(Choices& choices, const Chunk& samples, size_t depth) {
  static_assert(std::variant_size_v<decltype(Strategy::kind)> == 8, "choose the new kind too");
  const auto selector = [&] { return ChooseSelector(choices, samples, depth); };
  Strategy strategy;
  switch (choices.Below(8)) {
    case 0:
      strategy.kind = Stack{ChooseDim(choices)};
      break;
    case 1:
      strategy.kind =
          Concat{ChooseDim(choices), ChooseOutputName(choices), ChooseOutputName(choices),
                 choices.OneIn(3) ? std::optional(selector()) : std::nullopt};
      break;
    case 2:
      strategy.kind = ChoosePad(choices);
      break;
    case 3:
      strategy.kind = Keep{};
      break;
    case 4:
      strategy.kind = choices.OneIn(4) ? SparseCat{} : SparseCat{ChooseDim(choices)};
      break;
    case 5:
      strategy.kind = ChooseGraph(choices, selector);
      break;
    case 6:
      strategy.kind = ChoosePack(choices);
      break;
    default:
      Plugin plugin{"first_sample", {}, std::make_shared<FirstSample>()};
      if (choices.OneIn(8)) plugin.options["unwanted"] = "1";
      strategy.kind = std::move(plugin);
  }
  if (choices.OneIn(4)) strategy.dtype = ChooseDType(choices);
  while (strategy.keys.size() < 3 && choices.OneIn(4)) strategy.keys.push_back(selector());
  while (depth < 2 && strategy.fields.size() < 2 && choices.OneIn(4))
    strategy.fields.push_back({selector(), ChooseStrategy(choices, samples, depth + 1)});
  return strategy;
}

}  // namespace

Case ChooseCase(absl::string_view input) {
  // Each has bytes of its own, so that a change to the samples leaves the strategy alone.
  constexpr size_t kStrategyBytes = 48;
  Choices for_samples(input);
  Choices choices(for_samples.Bytes(kStrategyBytes));
  Case chosen{.options = {.max_scratch_bytes = kMiB}, .samples = ChooseSamples(for_samples)};
  chosen.options.bucket = choices.Pick<std::optional<int64_t>>({8, 80, 2, {}});
  chosen.options.packed_rows = choices.Pick<size_t>({SIZE_MAX, 1, 2, 5});
  chosen.options.fills_rows = choices.OneIn(2) && chosen.options.packed_rows != SIZE_MAX;
  chosen.strategy = ChooseStrategy(choices, chosen.samples, 0);
  return chosen;
}

Batch RunPlan(Plan& plan, const Chunk& samples) {
  return {.outputs = RequireOk(Execute(plan), "a plan runs"),
          .num_samples = samples.num_samples,
          .sample_ids = samples.ids};
}

}  // namespace batchwire::fuzz
