#include <random>

#include "tests/core/outputs.h"

namespace batchwire {
namespace {

using ::testing::ElementsAre;

class UndoTest : public testing::Test {
 protected:
  // Samples with a field "x" of shape [2, width].
  std::vector<Sample> Samples(const Int64s& widths) {
    std::vector<Sample> samples;
    for (const int64_t width : widths) {
      Int64s& values = values_.emplace_back(2 * width);
      std::iota(values.begin(), values.end(), 10 * std::ssize(values_));
      v1::Value id;
      id.set_int_value(std::ssize(samples));
      samples.emplace_back()
          .Add({"x"}, values, {2, width})
          .AddString({"s"}, "text")
          .SetMetadata(id);
    }
    return samples;
  }

  void ExpectUndone(const Strategy& strategy, const Int64s& widths) {
    values_.clear();
    const Batch batch = Must(Collate(Samples(widths), strategy));
    size_t next = 0;
    for (const Batch& part : Must(Split(batch, strategy, 2, /*even=*/false))) {
      const Chunk samples = Must(Unbatch(part));
      for (size_t row = 0; row < samples.num_samples; ++row, ++next) {
        EXPECT_EQ(ValuesAt(samples, "x", row), values_.at(next));
        EXPECT_THAT((*FindColumn(samples, "x"))[row].shape, ElementsAre(2, widths[next]));
        EXPECT_EQ((*FindColumn(samples, "s"))[row].bytes(), "text");
        EXPECT_EQ(MetadataAt(part, row).int_value(), next);
      }
    }
    EXPECT_EQ(next, widths.size());
  }

  std::vector<Int64s> values_;
};

TEST_F(UndoTest, PartsGiveBackTheSamplesWithEmptyOnesAnywhere) {
  for (const int dim : {0, 1, 2}) ExpectUndone({Stack{dim}}, {3, 3, 3});
  for (const Int64s& widths : {Int64s{0, 2, 1}, {2, 0, 1}, {2, 1, 0}, {0, 0}, {4}}) {
    ExpectUndone({Concat{.dim = 1, .ptr = "ptr"}}, widths);
    ExpectUndone({Pad{.mask = "mask"}}, widths);
    ExpectUndone({Pad{.side = Pad::Side::kLeft}}, widths);
    ExpectUndone({Keep{}}, widths);
  }
}

TEST_F(UndoTest, SamplesOutliveTheirBatch) {
  const Chunk samples = Must(Unbatch(Must(Collate(Samples({1, 1}), {}))));
  EXPECT_THAT(ValuesAt(samples, "x", 1), ElementsAre(20, 21));
}

TEST_F(UndoTest, SplitNeedsEvenPartsUnlessTold) {
  const Batch batch = Must(Collate(Samples({1, 1, 1, 1}), {}));
  EXPECT_THAT(Split(batch, {}, 3), Fails(kInvalid, "4 samples don't divide into 3"));
  EXPECT_THAT(Split(batch, {}, 0), Fails(kInvalid, "0 parts"));
  const auto has = [](size_t count) { return testing::Field(&Batch::num_samples, count); };
  EXPECT_THAT(Must(Split(batch, {}, 3, /*even=*/false)), ElementsAre(has(2), has(1), has(1)));
  EXPECT_EQ(Must(Split(batch, {}, 9)).size(), 4);
}

TEST_F(UndoTest, RefusesAPlacementThatReachesPastItsTensor) {
  for (const Strategy& strategy : {Strategy{Concat{1}}, Strategy{Pad{}}, Strategy{Pack{}}}) {
    Batch batch = Must(Collate(Samples({3, 3}), strategy));
    ++batch.outputs[0].placement.extents.back();
    const auto refuses = Fails(absl::StatusCode::kDataLoss, "the placement of \"x\"");
    EXPECT_THAT(Unbatch(batch), refuses);
    EXPECT_THAT(Split(batch, strategy, 2), refuses);
  }
}

TEST_F(UndoTest, RefusesASparsePlacementOnWhatIsNoTensorOfTheSamples) {
  const Int64s index = {0};
  const Sample matrix = Sample().AddSparse({"m"}, SparseLayout::kCoo, {1, 1}, index, index);
  for (const Output::Kind kind : {Output::Kind::kList, Output::Kind::kGenerated}) {
    Batch batch = Must(Collate({matrix}, {SparseCat{}}));
    batch.outputs.resize(1);
    batch.outputs[0].kind = kind;
    const auto refuses = Fails(absl::StatusCode::kDataLoss, "the placement of \"m.layout\"");
    EXPECT_THAT(Unbatch(batch), refuses);
    EXPECT_THAT(Split(batch, {SparseCat{}}, 1), refuses);
  }
}

TEST_F(UndoTest, SplitWrapsShiftsThatLieFarApart) {
  Batch batch = Must(Collate(Samples({1, 1}), {Concat{}}));
  batch.outputs[0].placement.shifts = {-1, INT64_MAX};
  EXPECT_THAT(Must(Split(batch, {Concat{}}, 1)).at(0).outputs[0].placement.shifts,
              ElementsAre(0, INT64_MIN));
}

// A batch may come from any server. The sanitizers see any read outside it.
TEST_F(UndoTest, DamagedPlacementsGiveAnErrorOrEverySample) {
  const Int64s index = {0, 1};
  const Int64s pointers = {0, 1, 2};
  const Sample matrix = Sample()
                            .AddSparse({"m"}, SparseLayout::kCsr, {2, 2}, pointers, index)
                            .Add(PartPath({"m"}, Part::kValues), index, {2, 1});
  const Sample graph = Sample().Add({"x"}, index).Add({"edge_index"}, index, {2, 1});
  const Int64s ones = {1, 1};
  const Sample text = Sample().Add({"labels"}, index).Add({"attention_mask"}, ones);
  const std::vector<std::pair<Sample, Strategy>> cases = {
      {graph, {Graph{}}},      {graph, {Pad{.mask = "mask"}}}, {text, {Pack{.length = 3}}},
      {matrix, {SparseCat{}}}, {matrix, {SparseCat{1}}},       {matrix, {SparseCat{2}}}};
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  int num_refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const auto& [sample, strategy] = cases[trial % cases.size()];
    Batch batch = Must(Collate({sample, sample}, strategy));
    Placement& placement = batch.outputs[random() % batch.outputs.size()].placement;
    const int64_t number = static_cast<int64_t>(random() % 11) - 2;
    Int64s& list = *std::array{&placement.extents, &placement.shifts, &placement.starts,
                               &placement.owners}[random() % 4];
    switch (random() % 4) {
      case 0:
        placement.kind = static_cast<Placement::Kind>(std::abs(number));
        break;
      case 1:
        placement.axis = static_cast<int>(number);
        break;
      case 2:
        list.resize(std::abs(number));
        break;
      default:
        if (!list.empty()) list[random() % list.size()] = number;
    }
    const absl::StatusOr<Chunk> samples = Unbatch(batch);
    const absl::StatusOr<std::vector<Batch>> parts = Split(batch, strategy, 2);
    num_refused += samples.ok() ? 0 : 1;
    EXPECT_TRUE(!parts.ok() || parts->size() == 2);
    if (!samples.ok()) continue;
    for (const Column& column : samples->columns) EXPECT_EQ(Must(CopyColumn(column)).num_rows(), 2);
  }
  EXPECT_GT(num_refused, 0);
}

}  // namespace
}  // namespace batchwire
