#include "client/cpp/collate.h"

#include <random>

#include "tests/support/matchers.h"

namespace batchwire {
namespace {

using ::testing::ElementsAre;
constexpr absl::StatusCode kInvalid = absl::StatusCode::kInvalidArgument;

// The reference: tensors whose elements are found by their indices, one at a time.
struct Dense {
  Shape IndicesOf(size_t flat) const {
    Shape indices(shape.size());
    for (size_t axis = shape.size(); axis-- > 0; flat /= shape[axis])
      indices[axis] = static_cast<int64_t>(flat % shape[axis]);
    return indices;
  }
  int32_t& At(const Shape& indices) {
    size_t flat = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + indices[axis];
    return values.at(flat);
  }

  Shape shape;
  std::vector<int32_t> values = std::vector<int32_t>(NumElements(shape), -1);
};

// The parameter is a seed. One in sixteen has tensors large enough for threads.
class RandomTensorsTest : public testing::TestWithParam<int> {
 protected:
  int64_t Below(size_t limit) { return static_cast<int64_t>(random_() % limit); }

  Shape RandomShape() {
    Shape shape(1 + Below(4));
    for (int64_t& extent : shape) extent = Below(5);
    if (GetParam() % 16 == 0) shape = {3, 1 + Below(4), 30'011};
    return shape;
  }

  void AddInput(const Shape& shape) {
    for (int32_t& value : inputs_.emplace_back(shape).values)
      value = static_cast<int32_t>(Below(1'000'000));
  }

  // `place` turns the indices of an element of a sample into those of the output.
  void Expect(const Strategy& strategy, const Shape& shape,
              const std::function<void(size_t, Shape&)>& place) {
    Dense expected{shape};
    std::vector<Sample> samples;
    for (const Dense& input : inputs_) {
      for (size_t flat = 0; flat < input.values.size(); ++flat) {
        Shape indices = input.IndicesOf(flat);
        place(samples.size(), indices);
        expected.At(indices) = input.values[flat];
      }
      samples.emplace_back().Add({"x"}, input.values, input.shape);
    }
    const Batch batch = Must(Collate(samples, strategy));
    EXPECT_EQ(batch.Find("x")->tensor().shape, ShapeView(shape));
    EXPECT_TRUE(ValuesOf<int32_t>(batch.Find("x")->tensor()) == expected.values);
  }

  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  const int64_t count_ = 1 + Below(6);
  std::vector<Dense> inputs_;
};

TEST_P(RandomTensorsTest, StackPutsEachSampleAtItsIndex) {
  Shape shape = RandomShape();
  const int64_t axis = Below(shape.size() + 1);
  for (int i = 0; i < count_; ++i) AddInput(shape);
  shape.insert(shape.begin() + axis, count_);
  Expect({Stack{static_cast<int>(axis)}}, shape, [&](size_t sample, Shape& indices) {
    indices.insert(indices.begin() + axis, static_cast<int64_t>(sample));
  });
}

TEST_P(RandomTensorsTest, ConcatPutsEachSampleAfterTheLast) {
  Shape shape = RandomShape();
  const int64_t axis = Below(shape.size());
  std::vector<int64_t> starts = {0};
  for (int i = 0; i < count_; ++i) {
    shape[axis] = Below(4);
    AddInput(shape);
    starts.push_back(starts.back() + shape[axis]);
  }
  shape[axis] = starts.back();
  Expect({Concat{static_cast<int>(axis)}}, shape,
         [&](size_t sample, Shape& indices) { indices[axis] += starts[sample]; });
}

TEST_P(RandomTensorsTest, PadPutsEachSampleInACorner) {
  const Shape largest = RandomShape();
  for (int i = 0; i < count_; ++i) {
    Shape shape = largest;
    for (int64_t& extent : shape) extent = Below(extent + 1);
    AddInput(shape);
  }
  const bool on_left = Below(2) == 0;
  const Pad pad{.value = int64_t{-1},
                .side = on_left ? Pad::Side::kLeft : Pad::Side::kRight,
                .size = std::vector<int64_t>(largest.begin(), largest.end())};
  Shape shape = largest;
  shape.insert(shape.begin(), count_);
  Expect({pad}, shape, [&](size_t sample, Shape& indices) {
    for (size_t axis = 0; on_left && axis < indices.size(); ++axis)
      indices[axis] += largest[axis] - inputs_[sample].shape[axis];
    indices.insert(indices.begin(), static_cast<int64_t>(sample));
  });
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomTensorsTest, testing::Range(0, 100));

TEST(CollateTest, CombinesTensorsScalarsStringsAndMetadata) {
  const std::vector<int8_t> narrow = {1, 2};
  const std::vector<int32_t> wide = {70'000};
  v1::Value id;
  id.set_int_value(9);
  const Batch batch =
      Must(Collate({Sample().Add({"x"}, narrow).Add({"y"}, 0.5).AddString({"s"}, "a"),
                    Sample().AddString({"s"}, "bc").Add({"y"}, 2).Add({"x"}, wide).SetMetadata(id)},
                   {Pad{.mask = "mask"}}));
  EXPECT_THAT(ValuesOf<int32_t>(batch.Find("x")->tensor()), ElementsAre(1, 2, 70'000, 0));
  EXPECT_THAT(ValuesOf<double>(batch.Find("y")->tensor()), ElementsAre(0.5, 2.0));
  EXPECT_THAT(ValuesOf<bool>(batch.Find("mask")->tensor()), ElementsAre(true, true, true, false));
  EXPECT_EQ(batch.Find("s")->values[1].bytes(), "bc");
  EXPECT_FALSE(MetadataAt(batch, 0).has_int_value());
  EXPECT_EQ(MetadataAt(batch, 1).int_value(), 9);
}

TEST(CollateTest, RefusesAShapeThatDisagreesWithItsValues) {
  const std::vector<float> values(6);
  EXPECT_THAT(Collate({Sample().Add({"x"}, values, {2, 4})}, {}),
              Fails(kInvalid, "sample 0, field \"x\": got 24 bytes"));
  EXPECT_THAT(Collate({Sample().Add({"x"}, values, {-2, -3})}, {}), Fails(kInvalid, "negative"));
  EXPECT_THAT(Collate({Sample().Add({"x"}, 1).Add({"x"}, 2)}, {}), Fails(kInvalid, "given twice"));
}

TEST(CollateTest, ConvertsAtBothEndsOfATypesRangeAndNoFurther) {
  const Strategy to_int64{.dtype = DType::kInt64};
  EXPECT_THAT(ValuesOf(Must(Collate({Sample().Add({"x"}, -0x1p63)}, to_int64)).outputs[0].tensor()),
              ElementsAre(INT64_MIN));
  for (const double value : {0x1p63, std::nan("")}) {
    EXPECT_THAT(Collate({Sample().Add({"x"}, value)}, to_int64), Fails(kInvalid, "does not fit"));
  }
}

TEST(CollateTest, RefusesToKeepAShapeThatConversionTakesPastTheLimit) {
  const std::vector<int8_t> none;
  const Strategy to_int16{.kind = Keep{}, .dtype = DType::kInt16};
  const auto keep = [&](int64_t extent) {
    return Collate({Sample().Add({"x"}, none, {0, extent})}, to_int16).status();
  };
  EXPECT_EQ(keep(int64_t{1} << 45), absl::OkStatus());
  EXPECT_THAT(keep((int64_t{1} << 45) + 1),
              Fails(kInvalid, "sample 0, field \"x\": in int16, shape"));
}

}  // namespace
}  // namespace batchwire
