#pragma once

#include <ranges>
#include <string>
#include <vector>

#include "batchwire/v1/data.pb.h"
#include "core/collate/sparse_matrix.h"
#include "core/tensor/chunk.h"

namespace batchwire {

// Named tensors and strings, with metadata:
//
//   Sample().Add({"tokens"}, ids).Add({"image"}, pixels, {3, 224, 224}).Add({"label"}, 7)
//
// It copies scalars and metadata, and only refers to other values: they must stay unchanged until
// it has been sent or collated.
class Sample {
 public:
  // A row-major tensor of `shape`.
  template <std::ranges::contiguous_range Values>
  Sample& Add(Path path, const Values& values, ShapeView shape) {
    using Element = std::ranges::range_value_t<Values>;
    return Add(std::move(path), DTypeOf<Element>(), shape, std::ranges::data(values),
               std::ranges::size(values) * sizeof(Element));
  }
  // A vector.
  template <std::ranges::contiguous_range Values>
    requires(!std::is_same_v<std::ranges::range_value_t<Values>, char>)
  Sample& Add(Path path, const Values& values) {
    return Add(std::move(path), values, {std::ranges::ssize(values)});
  }
  template <typename Scalar>
    requires std::is_arithmetic_v<Scalar>
  Sample& Add(Path path, Scalar value) {
    Add(std::move(path), DTypeOf<Scalar>(), {}, nullptr, sizeof(value));
    std::memcpy(fields_.back().scalar.data(), &value, sizeof(value));
    return *this;
  }
  Sample& AddString(Path path, absl::string_view text) {
    return Add(std::move(path), DType::kString, {std::ssize(text)}, text.data(), text.size());
  }
  // Any value, such as a bfloat16 tensor.
  Sample& Add(Path path, DType dtype, ShapeView shape, const void* data, size_t size_bytes);

  // A sparse matrix without values. `first` and `second` are vectors of any integer type: the rows
  // and columns for kCoo and kSorted, the row pointers and columns for kCsr, and the column
  // pointers and rows for kCsc. A batch has the parts as "adj.rows", "adj.rowptr" and so on.
  template <std::ranges::contiguous_range Integers>
  Sample& AddSparse(const Path& path, SparseLayout layout, std::array<int64_t, 2> size,
                    const Integers& first, const Integers& second) {
    const size_t major = MajorAxis(layout);
    const bool is_compressed = layout == SparseLayout::kCsr || layout == SparseLayout::kCsc;
    return Add(PartPath(path, Part::kLayout), static_cast<int64_t>(layout))
        .Add(PartPath(path, Part::kRows), size[0])
        .Add(PartPath(path, Part::kCols), size[1])
        .Add(PartPath(path, is_compressed ? PointerPart(major) : IndexPart(major)), first)
        .Add(PartPath(path, IndexPart(1 - major)), second);
  }
  // With a value for each entry. Values with more axes are added at PartPath(path, Part::kValues).
  template <std::ranges::contiguous_range Integers, std::ranges::contiguous_range Values>
  Sample& AddSparse(const Path& path, SparseLayout layout, std::array<int64_t, 2> size,
                    const Integers& first, const Integers& second, const Values& values) {
    return AddSparse(path, layout, size, first, second).Add(PartPath(path, Part::kValues), values);
  }

  Sample& SetMetadata(const v1::Value& value) {
    metadata_ = Buffer::FromString(value.SerializeAsString());
    return *this;
  }

  struct Fault {
    Path path;
    std::string problem;
  };
  // What is wrong with the first field whose shape is invalid, or disagrees with its size.
  const std::optional<Fault>& fault() const { return fault_; }
  std::vector<FieldView> Views(bool outlives_chunk) const;
  const Buffer& encoded_metadata() const { return metadata_; }

 private:
  struct Field {
    Path path;
    DType dtype;
    Shape shape;
    const std::byte* data;  // Null if `scalar` is the value.
    std::array<std::byte, 8> scalar = {};
  };

  std::vector<Field> fields_;
  Buffer metadata_;
  std::optional<Fault> fault_;
};

}  // namespace batchwire
