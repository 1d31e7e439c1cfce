#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/status_macros.h"
#include "core/collate/graph_counts.h"
#include "core/collate/planners.h"
#include "core/tensor/integers.h"

namespace batchwire {
namespace {

// How one field is joined.
struct Rule {
  int dim = 0;
  // What each sample adds to the shift: one for the whole field, one for each of its rows, or none.
  std::vector<Counts> steps;
  // Whether each sample's values must lie below its own steps.
  bool is_checked = true;
};

bool IsStandardIndex(absl::string_view name) {
  return name == "edge_index" || name == "edge_label_index" || name == "face" ||
         absl::EndsWith(name, "_edge_index");
}

// These have a row for each node, edge or graph. Other sparse tensors are taken for adjacency.
bool IsStandardFeature(absl::string_view name) {
  return name == "x" || name == "pos" || name == "y" || name == "edge_attr";
}

// The axis that the first sample to give one gives for the field at `path`.
std::optional<int> OverriddenDim(const Path& path, const GraphCounts& counts) {
  const Column* column = counts.Override(Part::kCatDim, path);
  if (column == nullptr) return std::nullopt;
  const Run& first = column->runs.front();
  const std::optional<int64_t> dim = IntegerAt(
      (*column)[first.dtype == DType::kAbsent && column->runs.size() > 1 ? first.count : 0]);
  if (!dim) return std::nullopt;
  return static_cast<int>(std::clamp<int64_t>(*dim, INT16_MIN, INT16_MAX));
}

// A sample that lacks the field's edge type gives no increment, but may still have nodes at `ends`.
absl::StatusOr<std::vector<Counts>> ReadIncrements(const Column& column, const Field& field,
                                                   const std::vector<Counts>& ends) {
  std::vector<Counts> steps;
  for (size_t row = 0; row < column.num_rows(); ++row) {
    const TensorView value = column[row];
    if (value.dtype == DType::kAbsent) continue;
    const size_t count = NumElements(value.shape);
    if (steps.empty() && count == 2 && ends.size() == 2) steps = ends;
    if (steps.empty()) steps.assign(std::min(count, kMaxRank), Counts(column.num_rows()));
    for (size_t i = 0; i < std::max<size_t>(count, 1); ++i) {
      const int64_t step = IntegerAt(value, i).value_or(-1);
      if (count != steps.size() || step < 0 || step > kMaxCount) {
        return field.Error(row,
                           "its increment must be an integer from 0 to 2^38, or one for each row; "
                           "correct __inc__");
      }
      steps[i][row] = step;
    }
  }
  const auto is_zero = [](const Counts& counts) { return std::ranges::max(counts) == 0; };
  return std::ranges::all_of(steps, is_zero) ? std::vector<Counts>() : steps;
}

absl::StatusOr<Rule> RuleFor(const Field& field, const Graph& graph, const GraphCounts& counts) {
  const absl::string_view name = field.path().name();
  const bool sounds_like_index = absl::StrContains(name, "index") || name == "face";
  const auto declared = std::ranges::find_if(graph.index, [&](const Graph::Index& index) {
    return counts.Names(index.field, field.path());
  });
  Rule rule;
  if (declared != graph.index.end()) {
    rule.dim = sounds_like_index || declared->counted.size() > 1 ? -1 : 0;
    for (const Selector& counted : declared->counted) {
      BW_ASSIGN_OR_RETURN(rule.steps.emplace_back(),
                          counts.Count(counted, counts.StoreOf(field.path())));
    }
  } else if (const Column* increments = counts.Override(Part::kIncrement, field.path())) {
    BW_ASSIGN_OR_RETURN(rule.steps,
                        ReadIncrements(*increments, field, counts.EndsOf(field.path())));
    rule.is_checked = false;
  } else if (IsStandardIndex(name)) {
    rule = {-1, counts.EndsOf(field.path())};
    if (rule.steps.empty()) {
      return field.Error(
          0, "the number of nodes is unknown; add num_nodes, x or pos, or set nodes= or index=");
    }
  } else if (sounds_like_index && IsInteger(field.dtype)) {
    return field.Error(0,
                       "it may hold indices; say what they count with index={field: "
                       "counted_field}, or None not to shift them");
  }
  rule.dim = OverriddenDim(field.path(), counts).value_or(rule.dim);
  return rule;
}

absl::Status CheckIndices(const Field& field, const std::vector<Counts>& limits) {
  for (const Run& run : field.runs()) {
    if (run.data == nullptr || run.value_bytes == 0) continue;
    const size_t count = NumElements(run.shape()) / limits.size();
    for (size_t i = 0; i < run.count * limits.size(); ++i) {
      const size_t row = run.first + i / limits.size();
      const int64_t limit = limits[i % limits.size()][row];
      const std::byte* indices = run.data + i * count * ElementSize(run.dtype);
      if (const auto bad = FindOutside(run.dtype, indices, count, limit)) {
        return field.Error(
            row,
            absl::StrFormat(
                "the index %s is out of range for %d nodes; correct it, the node count, or index=",
                ElementToString(run.dtype, indices + *bad * ElementSize(run.dtype)), limit));
      }
    }
  }
  return absl::OkStatus();
}

// Makes `field` one of integers that can hold its shifted values, and returns the shifts.
absl::StatusOr<std::vector<int64_t>> PrepareShifts(Field& field, const Rule& rule, Plan& plan) {
  const auto filled = std::ranges::find_if(field.runs(), &Run::value_bytes);
  if (filled == field.runs().end()) {
    if (!IsInteger(field.dtype)) field.dtype = DType::kInt64;
    return std::vector<int64_t>();
  }
  // A plan that only checks has left the runs unpromoted.
  Promotion promotion;
  for (const Run& run : field.runs()) {
    if (run.value_bytes == 0) continue;
    if (!IsInteger(run.dtype))
      return field.Error(run.first, absl::StrCat("indices must be integers, but got ",
                                                 DTypeName(run.dtype), "; convert them"));
    promotion.Add(run.dtype);
    if (promotion.Result() == DType::kFloat64) {
      return field.Error(
          run.first,
          "no integer type holds both uint64 and signed indices; give all samples one dtype");
    }
    const bool is_rows =
        run.rank == 2 && std::cmp_equal(run.extents[0], rule.steps.size()) && rule.dim % 2 != 0;
    if (rule.steps.size() > 1 && !is_rows) {
      return field.Error(
          run.first,
          absl::StrFormat(
              "got shape %s, but indices into %d sets of nodes need [%d, n]; reshape them",
              ShapeToString(run.shape()), rule.steps.size(), rule.steps.size()));
    }
  }
  if (rule.is_checked && plan.mode() != Plan::Mode::kMeasure)
    BW_RETURN_IF_ERROR(CheckIndices(field, rule.steps));

  std::vector<int64_t> shifts(field.num_samples() * rule.steps.size());
  int64_t largest = 0;
  for (size_t i = 0; i < rule.steps.size(); ++i) {
    int64_t total = 0;
    for (size_t row = 0; row < field.num_samples(); ++row) {
      shifts[row * rule.steps.size() + i] =
          std::exchange(total, total + std::min(rule.steps[i][row], kMaxCount));
    }
    largest = std::max(largest, total - 1);
  }
  if (field.element_size() < sizeof(int64_t) &&
      (!rule.is_checked || !MakePattern(largest, field.dtype))) {
    BW_ASSIGN_OR_RETURN(field, MakeField(*field.column, *field.ids, DType::kInt64, plan));
  }
  return shifts;
}

absl::Status PlanAssignment(const Path& store, const std::string& prefix, const Counts& rows,
                            Plan& plan) {
  BW_RETURN_IF_ERROR(PlanBatchIndex(store.Child(PathSegment::Name(prefix + "batch")), rows, plan));
  return PlanOffsets(store.Child(PathSegment::Name(prefix + "ptr")), rows, plan);
}

absl::Status Follow(const Field& field, const Counts& rows, const Graph& graph,
                    const GraphCounts& counts, Plan& plan) {
  const Path& path = field.path();
  if (std::ranges::none_of(graph.follow_batch,
                           [&](const Selector& name) { return counts.Names(name, path); }))
    return absl::OkStatus();
  return PlanAssignment(path.Prefix(path.size() - 1), path.segments().back().ToString() + "_", rows,
                        plan);
}

}  // namespace

absl::Status PlanFields(const Graph& graph, const FieldGroup& group, Plan& plan) {
  BW_ASSIGN_OR_RETURN(const GraphCounts counts, GraphCounts::Find(graph, group));
  if (graph.nodes && counts.node_sets().empty()) {
    return absl::InvalidArgumentError("nodes= names " + Quoted(*graph.nodes) +
                                      ", but the graphs have no such tensor; correct it");
  }
  for (Field field : group.tensors) {
    BW_ASSIGN_OR_RETURN(const Rule rule, RuleFor(field, graph, counts));
    std::vector<int64_t> shifts;
    if (!rule.steps.empty()) {
      BW_ASSIGN_OR_RETURN(shifts, PrepareShifts(field, rule, plan));
    }
    BW_ASSIGN_OR_RETURN(const size_t axis, PlanJoined(field, rule.dim, plan, std::move(shifts)));
    if (!graph.follow_batch.empty())
      BW_RETURN_IF_ERROR(Follow(field, field.Extents(axis), graph, counts, plan));
  }
  for (const Field& field : group.scalars)
    BW_RETURN_IF_ERROR(Follow(field, Counts(group.num_samples, 1), graph, counts, plan));
  for (const SparseField& field : group.sparse) {
    std::optional<int> dim = OverriddenDim(field.path, counts);
    if (!dim && IsStandardFeature(field.path.name())) dim = 0;
    BW_RETURN_IF_ERROR(PlanSparse(field, dim, plan));
  }
  for (const GraphCounts::NodeSet& nodes : counts.node_sets())
    BW_RETURN_IF_ERROR(PlanAssignment(nodes.path, "", nodes.counts, plan));
  return absl::OkStatus();
}

}  // namespace batchwire
