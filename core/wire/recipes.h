// Sends outputs without their padding. A recipe is the output's plan, which the client runs.
#pragma once

#include "absl/status/status.h"
#include "batchwire/v1/data.pb.h"
#include "core/collate/plan.h"
#include "core/wire/frame.h"

namespace batchwire {

using Recipes = google::protobuf::RepeatedPtrField<v1::Recipe>;

// Adds a recipe for each output that is largely padding, and has `plan` write only the rest of it.
void TakeRecipes(Plan& plan, Recipes& recipes);

// Replaces the buffers that the recipes name with the whole outputs. It trusts neither.
absl::Status FollowRecipes(const Recipes& recipes, Frame& frame);

}  // namespace batchwire
