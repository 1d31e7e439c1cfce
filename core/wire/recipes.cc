#include "core/wire/recipes.h"

#include "core/base/status_macros.h"
#include "core/execute/cpu.h"

namespace batchwire {
namespace {

// A recipe costs the client another copy of the samples, and each operation about as much as this
// many bytes do.
constexpr size_t kOperationCost = 128;
constexpr size_t kLeastSaved = 4 * kKiB;

bool RecipePays(const Plan& plan, const Plan::Target& target) {
  size_t filled = 0;
  for (const Op& op : plan.ops(target)) {
    if (op.kind > Op::Kind::kFill) return false;
    if (op.kind == Op::Kind::kFill) filled += BytesWritten(op, plan.loops(op));
  }
  return filled >= kLeastSaved + target.size_bytes / 4 + target.num_ops * kOperationCost;
}

void Describe(const Plan& plan, const Plan::Target& target, v1::Recipe& recipe) {
  recipe.set_size(target.size_bytes);
  for (const Op& op : plan.ops(target)) {
    recipe.add_offsets(op.offset);
    recipe.add_sizes(op.bytes);
    recipe.add_depths(op.num_loops);
    recipe.add_fills(op.kind == Op::Kind::kFill);
    for (const Loop& loop : plan.loops(op)) {
      recipe.add_loops(loop.count);
      recipe.add_loops(loop.stride);
    }
    if (op.kind == Op::Kind::kFill)
      recipe.mutable_patterns()->append(reinterpret_cast<const char*>(op.pattern.data()),
                                        op.pattern.size());
  }
}

// How many bytes an operation writes, or nothing if one of them lies beyond `size`.
std::optional<size_t> WrittenWithin(size_t size, size_t offset, size_t bytes,
                                    absl::Span<const Loop> loops) {
  if (bytes == 0 || bytes > size || offset > size - bytes) return std::nullopt;
  size_t room = size - bytes - offset;
  for (const auto [count, stride] : loops) {
    if (count == 0 || count > size / bytes || stride > size ||
        (stride > 0 && count - 1 > room / stride))
      return std::nullopt;
    room -= (count - 1) * stride;
    bytes *= count;
  }
  return bytes;
}

// Adds the recipe's output to `plan`, and returns whether the recipe is well formed.
bool PlanRecipe(const v1::Recipe& recipe, const Buffer& buffer, Plan& plan) {
  const int count = recipe.offsets_size();
  if (recipe.sizes_size() != count || recipe.depths_size() != count ||
      recipe.fills_size() != count || recipe.size() > kMaxTensorBytes ||
      !plan.AddTensor(Output::Kind::kTensor, {}, DType::kUint8,
                      {static_cast<int64_t>(recipe.size())})
           .ok())
    return false;
  absl::Span<const std::byte> values(buffer.data(), buffer.size());
  absl::Span<const uint64_t> numbers = recipe.loops();
  std::string_view patterns = recipe.patterns();
  size_t unwritten = recipe.size();
  absl::InlinedVector<Loop, 6> loops;
  for (int i = 0; i < count; ++i) {
    if (recipe.depths(i) > std::min(kMaxRank + 1, numbers.size() / 2)) return false;
    for (loops.clear(); loops.size() < recipe.depths(i); numbers.remove_prefix(2))
      loops.push_back({numbers[0], numbers[1]});
    const std::optional<size_t> written =
        WrittenWithin(recipe.size(), recipe.offsets(i), recipe.sizes(i), loops);
    if (!written || *written > unwritten) return false;
    unwritten -= *written;
    if (recipe.fills(i)) {
      Pattern pattern;
      if (patterns.size() < pattern.size()) return false;
      patterns.remove_prefix(
          patterns.copy(reinterpret_cast<char*>(pattern.data()), pattern.size()));
      plan.Fill(recipe.offsets(i), pattern, recipe.sizes(i), loops);
    } else {
      if (values.size() < *written) return false;
      plan.Copy(recipe.offsets(i), values.data(), recipe.sizes(i), loops);
      values.remove_prefix(*written);
    }
  }
  return unwritten == 0 && values.empty();
}

}  // namespace

void TakeRecipes(Plan& plan, Recipes& recipes) {
  for (uint32_t index = 0; index < plan.targets().size(); ++index) {
    Plan::Target& target = plan.targets()[index];
    if (!RecipePays(plan, target)) continue;
    v1::Recipe& recipe = *recipes.Add();
    recipe.set_buffer(index);
    Describe(plan, target, recipe);
    plan.KeepOnlyCopies(target);
  }
}

absl::Status FollowRecipes(const Recipes& recipes, Frame& frame) {
  if (recipes.empty()) return absl::OkStatus();
  Plan plan({});
  for (const v1::Recipe& recipe : recipes) {
    if (recipe.buffer() >= frame.buffers.size() ||
        !PlanRecipe(recipe, frame.buffers[recipe.buffer()].front(), plan))
      return absl::DataLossError("the server sent a malformed recipe");
  }
  BW_ASSIGN_OR_RETURN(std::vector<Output> outputs, Execute(plan));
  for (int i = 0; i < recipes.size(); ++i)
    frame.buffers[recipes[i].buffer()] = {std::move(outputs[i].values.buffer)};
  return absl::OkStatus();
}

}  // namespace batchwire
