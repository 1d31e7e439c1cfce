#include "client/python/native/assemble.h"

#include "client/python/native/errors.h"
#include "client/python/native/values.h"
#include "core/tensor/integers.h"

namespace batchwire::python {
namespace {

using Leaves = absl::flat_hash_map<const Node*, nb::object>;

bool IsSequence(const Node& node) {
  return node.container == Kind::kList || node.container == Kind::kTuple;
}

nb::object Int64Array(absl::Span<const int64_t> values) {
  return CopyArray(
      {DType::kInt64, {std::ssize(values)}, reinterpret_cast<const std::byte*>(values.data())},
      Framework::kNumpy);
}

// Puts values into containers.
class Nester {
 public:
  // `batch` is null if the values are one sample's.
  explicit Nester(const Batch* batch) : batch_(batch) {}

  nb::object Empty(const Node& node) const {
    return Rebuild(node, IsSequence(node) ? nb::object(nb::list()) : nb::dict());
  }

  // What `leaves` holds at and below `node`, or null if nothing.
  //
  // The feeder's thread may add nodes whenever Python code runs, so children are taken by index.
  // NOLINTBEGIN(modernize-loop-convert)
  nb::object Nest(const Node& node) const {
    if (const auto leaf = leaves.find(&node); leaf != leaves.end()) return leaf->second;
    nb::object items;
    for (size_t i = 0; i < node.named.size(); ++i) {
      const nb::object value = Nest(*node.named[i]);
      if (!value.is_valid()) continue;
      if (!items.is_valid()) items = nb::dict();
      items[node.named[i]->key] = value;
    }
    if (items.is_valid()) {
      if (const auto extra = generated.find(&node); extra != generated.end())
        nb::borrow<nb::dict>(items).update(extra->second);
      return IsSequence(node) ? items : Rebuild(node, items);
    }
    for (size_t i = 0; i < node.positional.size(); ++i) {
      const nb::object value = Nest(*node.positional[i]);
      if (!value.is_valid()) continue;
      if (!items.is_valid()) items = nb::list();
      auto list = nb::borrow<nb::list>(items);
      // Positions that are left out keep their place.
      while (list.size() < i) list.append(nb::none());
      list.append(value);
    }
    return items.is_valid() && IsSequence(node) ? Rebuild(node, items) : items;
  }
  // NOLINTEND(modernize-loop-convert)

  Leaves leaves;
  // For mappings, a dict of more items.
  Leaves generated;

 private:
  // A container like the node's, from a dict or a list.
  nb::object Rebuild(const Node& node, nb::object items) const {
    if (node.container == Kind::kAdapted) return node.rebuild(items, Describe(node));
    if (node.rebuild.is_valid()) items = node.rebuild(items);
    // Torch turns tuples into lists.
    const bool is_tuple = node.container == Kind::kTuple &&
                          (batch_ == nullptr || node.route.sequences != Sequences::kTranspose);
    return is_tuple && PyList_CheckExact(items.ptr()) ? nb::tuple(items) : items;
  }

  nb::object Describe(const Node& node) const {
    if (batch_ == nullptr || (!node.named.empty() && node.named[0]->path.IsSparsePart()))
      return nb::none();
    nb::dict placements;
    for (const Output& output : batch_->outputs) {
      if (output.kind != Output::Kind::kTensor || !output.path().StartsWith(node.path)) continue;
      const Placement& placement = output.placement;
      const bool is_joined =
          placement.kind == Placement::Kind::kJoined || placement.kind == Placement::Kind::kSparse;
      placements[LenientText(output.path().Suffix(node.path.size()).ToString())] = nb::make_tuple(
          placement.axis, Int64Array(is_joined ? placement.extents : absl::Span<const int64_t>()),
          Int64Array(placement.shifts));
    }
    static constinit Imported collated("batchwire._parts", "Collated");
    const auto& kind = node.route.strategy->kind;
    return collated(batch_->num_samples, std::holds_alternative<Graph>(kind),
                    std::holds_alternative<Stack>(kind) || std::holds_alternative<Pad>(kind),
                    placements);
  }

  const Batch* batch_;
};

class Assembler {
 public:
  explicit Assembler(const Shaping& shaping) : shaping_(shaping), structure_(*shaping.structure) {}

  Assembled Run(const Batch& batch) {
    Assembled result;
    Nester nester(&batch);
    absl::flat_hash_map<const Node*, std::vector<const Column*>> lists;
    for (const Output& output : batch.outputs) {
      const Path& path = output.path();
      if (output.kind == Output::Kind::kGenerated) {
        AddGenerated(output, result.generated, nester);
      } else if (output.kind == Output::Kind::kList) {
        lists[&structure_.At(path.Prefix(path.size() - output.entry_depth))].push_back(
            &output.values);
      } else if (!output.is_hidden()) {
        const Node& node = structure_.At(path);
        nb::object value = output.tensor().dtype == DType::kEmptyRecord
                               ? nester.Empty(node)
                               : ValueAt(node, output.values, 0);
        if (value.is_valid()) nester.leaves[&node] = std::move(value);
      }
    }
    for (const auto& [node, parts] : lists)
      nester.leaves[node] = MakeList(*node, parts, batch.num_samples);
    result.data = nester.Nest(structure_.root());
    if (!result.data.is_valid()) result.data = nester.Empty(structure_.root());
    return result;
  }

  // The list at `node`, whose entries are made of one part that is the node's own, or else of
  // several from below it.
  nb::list MakeList(const Node& node, absl::Span<const Column* const> parts, size_t num_samples) {
    std::vector<const Node*> part_nodes;
    for (const Column* part : parts) part_nodes.push_back(&structure_.At(part->path));
    const bool is_whole = parts.size() == 1 && part_nodes[0] == &node;
    nb::list entries;
    Nester nester(nullptr);
    for (size_t row = 0; row < num_samples; ++row) {
      nester.leaves.clear();
      for (size_t i = 0; !is_whole && i < parts.size(); ++i) {
        if (nb::object value = ValueAt(*part_nodes[i], *parts[i], row); value.is_valid())
          nester.leaves[part_nodes[i]] = std::move(value);
      }
      const nb::object entry = is_whole ? ValueAt(node, *parts[0], row) : nester.Nest(node);
      entries.append(entry.is_valid()                               ? entry
                     : is_whole || node.container == Kind::kAdapted ? nb::none()
                                                                    : nester.Empty(node));
    }
    return entries;
  }

 private:
  void AddGenerated(const Output& output, nb::dict& by_name, Nester& nester) {
    const Path& path = output.path();
    const TensorView tensor = output.tensor();
    // Attention kernels take the longest length as an int.
    const std::optional<int64_t> number = tensor.shape.empty() ? IntegerAt(tensor) : std::nullopt;
    const nb::object value = number ? nb::int_(*number) : ArrayAt(tensor, output.values);
    by_name[LenientText(path.ToString())] = value;
    const Node& parent = structure_.At(path.Prefix(path.size() - std::min<size_t>(path.size(), 1)));
    if (parent.container == Kind::kAttributes) return;
    nb::object& extra = nester.generated[&parent];
    if (!extra.is_valid()) extra = nb::dict();
    extra[LenientText(path.name())] = value;
  }

  nb::object ArrayAt(const TensorView& tensor, const Column& column) const {
    // On a GPU, only torch has sparse tensors.
    const bool is_part = column.path.IsSparsePart();
    const bool needs_torch = is_part && column.buffer.device_memory() != nullptr;
    nb::object array =
        ViewArray(tensor, column.buffer, needs_torch ? Framework::kTorch : shaping_.framework);
    if (shaping_.framework != Framework::kJax || is_part) return array;
    static constinit Imported to_jax("batchwire._outputs", "to_jax");
    return to_jax(array, LenientText(Quoted(column.path)));
  }

  // Null where the sample lacks the field.
  nb::object ValueAt(const Node& node, const Column& column, size_t row) {
    const TensorView value = column[row];
    if (IsNumeric(value.dtype)) {
      const bool is_size = value.shape.empty() && column.path.IsSparsePart();
      return is_size ? nb::int_(IntegerAt(value).value_or(-1)) : ArrayAt(value, column);
    }
    row += shaping_.first_row;
    if (row < node.originals.size() && node.originals[row].is_valid()) return node.originals[row];
    const absl::string_view bytes = value.bytes();
    switch (value.dtype) {
      case DType::kString:
        return TextFrom(bytes.data(), bytes.size());
      case DType::kBytes:
        return nb::bytes(bytes.data(), bytes.size());
      case DType::kValue:
        return DecodeValue(bytes);
      case DType::kEmptyList:
        return CopyArray({DType::kFloat64, value.shape}, Framework::kNumpy).attr("tolist")();
      case DType::kEmptyRecord:
        return Nester(nullptr).Empty(node);
      case DType::kNone:
        return nb::none();
      default:
        return {};
    }
  }

  const Shaping& shaping_;
  Structure& structure_;
};

}  // namespace

Assembled Assemble(const Batch& batch, const Shaping& shaping) {
  return Assembler(shaping).Run(batch);
}

nb::list AssembleSamples(const Chunk& samples, const Shaping& shaping) {
  std::vector<const Column*> parts;
  parts.reserve(samples.columns.size());
  for (const Column& column : samples.columns) parts.push_back(&column);
  return Assembler(shaping).MakeList(shaping.structure->root(), parts, samples.num_samples);
}

}  // namespace batchwire::python
