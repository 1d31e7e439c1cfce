#include "core/wire/recipes.h"

#include "core/collate/collator.h"
#include "core/execute/cpu.h"
#include "tests/core/outputs.h"

namespace batchwire {
namespace {

// Three pieces of two bytes, each followed by two of padding.
v1::Recipe StripedRecipe() {
  v1::Recipe recipe;
  recipe.set_size(12);
  for (const bool fills : {false, true}) {
    recipe.add_offsets(fills ? 2 : 0);
    recipe.add_sizes(2);
    recipe.add_depths(1);
    recipe.add_fills(fills);
    recipe.add_loops(3);
    recipe.add_loops(4);
  }
  recipe.set_patterns(std::string(16, '.'));
  return recipe;
}

absl::StatusOr<std::string> Followed(const v1::Recipe& recipe, std::string values = "aabbcc") {
  Recipes recipes;
  *recipes.Add() = recipe;
  Frame frame{.buffers = {{Buffer::FromString(std::move(values))}}};
  if (absl::Status status = FollowRecipes(recipes, frame); !status.ok()) return status;
  return std::string(frame.buffers[0][0].view());
}

TEST(RecipesTest, PiecesGoWhereTheLoopsSay) {
  EXPECT_EQ(Must(Followed(StripedRecipe())), "aa..bb..cc..");
}

TEST(RecipesTest, RecipeThatDoesNotFitItsBuffersIsRefused) {
  const std::vector<void (*)(v1::Recipe&)> changes = {
      [](v1::Recipe& recipe) { recipe.set_buffer(1); },
      [](v1::Recipe& recipe) { recipe.set_size(11); },
      [](v1::Recipe& recipe) { recipe.set_size(13); },
      [](v1::Recipe& recipe) { recipe.set_offsets(1, 3); },
      [](v1::Recipe& recipe) { recipe.set_offsets(1, UINT64_MAX); },
      [](v1::Recipe& recipe) { recipe.set_loops(1, uint64_t{1} << 63); },
      [](v1::Recipe& recipe) { recipe.set_loops(0, 0); },
      [](v1::Recipe& recipe) { recipe.set_depths(1, 2); },
      [](v1::Recipe& recipe) { recipe.set_sizes(0, 0); },
      [](v1::Recipe& recipe) { recipe.clear_fills(); },
      [](v1::Recipe& recipe) { recipe.mutable_patterns()->pop_back(); }};
  const auto is_refused = Fails(absl::StatusCode::kDataLoss, "malformed recipe");
  for (const auto change : changes) {
    v1::Recipe recipe = StripedRecipe();
    change(recipe);
    EXPECT_THAT(Followed(recipe), is_refused) << recipe.ShortDebugString();
  }
  EXPECT_THAT(Followed(StripedRecipe(), "aabbc"), is_refused);
  EXPECT_THAT(Followed(StripedRecipe(), "aabbccd"), is_refused);
}

TEST(RecipesTest, OnlyOutputsThatAreLargelyPaddingLoseIt) {
  const std::string text(20'000, 'x');
  const auto bytes = [&](size_t size) { return absl::MakeConstSpan(text).first(size); };
  ChunkBuilder builder;
  for (const auto& [uneven, even] : {std::pair(20'000, 20'000), {3, 19'000}}) {
    Sample sample;
    sample.Add({"uneven"}, DType::kUint8, {uneven}, bytes(uneven).data(), uneven)
        .Add({"even"}, DType::kUint8, {even}, bytes(even).data(), even);
    ASSERT_EQ(builder.Add(sample.Views(false)), absl::OkStatus());
  }
  const Chunk samples = builder.Finish();
  Plan plan = Must(Must(Collator::Create({Pad{}})).MakePlan(samples));
  Recipes recipes;
  TakeRecipes(plan, recipes);
  ASSERT_EQ(recipes.size(), 1);
  EXPECT_EQ(plan.size_bytes(), 20'003 + 40'000);

  std::string sent(20'003, '\0');
  Execute(plan, {reinterpret_cast<std::byte*>(sent.data()), nullptr});
  EXPECT_EQ(Must(Followed(recipes[0], sent)), text + "xxx" + std::string(19'997, '\0'));
}

}  // namespace
}  // namespace batchwire
