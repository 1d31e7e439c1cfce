#include <random>

#include "tests/core/outputs.h"

namespace batchwire {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAreArray;

// The reference: a size, and a row, a column and a value for each entry.
struct Entries {
  std::array<int64_t, 2> size = {};
  std::vector<std::array<int64_t, 3>> entries;
};

// A matrix's arrays in some layout, for a Sample to refer to.
struct Encoded {
  Encoded(Entries matrix, SparseLayout layout) : layout(layout), size(matrix.size) {
    const size_t major = MajorAxis(layout);
    if (layout != SparseLayout::kCoo)
      std::ranges::sort(matrix.entries, {}, [&](const auto& entry) { return entry[major]; });
    for (const auto& entry : matrix.entries) {
      first.push_back(static_cast<int32_t>(entry[major]));
      second.push_back(static_cast<int32_t>(entry[1 - major]));
      values.push_back(entry[2]);
    }
    if (layout != SparseLayout::kCsr && layout != SparseLayout::kCsc) return;
    const std::vector<int32_t> majors = std::exchange(first, {});
    for (int32_t i = 0; i <= size[major]; ++i)
      first.push_back(static_cast<int32_t>(std::ranges::lower_bound(majors, i) - majors.begin()));
  }

  SparseLayout layout;
  std::array<int64_t, 2> size;
  std::vector<int32_t> first;
  std::vector<int32_t> second;
  Int64s values;
};

// `source` is a Batch, or a Chunk and a row.
template <typename... Source>
void ExpectMatrix(const Entries& expected, SparseLayout layout, const auto& source, Source... row) {
  const auto part = [&](const std::string& name) { return ValuesAt(source, "m." + name, row...); };
  // The samples have int32, which the sorted layout alone widens.
  const auto indices = [&](const std::string& name) {
    if (layout == SparseLayout::kSorted) return part(name);
    const std::vector<int32_t> narrow = ValuesAt<int32_t>(source, "m." + name, row...);
    return Int64s(narrow.begin(), narrow.end());
  };
  const auto index = [&](const std::string& axis, bool is_compressed) {
    if (!is_compressed) return indices(axis);
    const Int64s pointers = indices(axis + "ptr");
    Int64s expanded;
    for (int64_t i = 1; i < std::ssize(pointers); ++i) expanded.resize(pointers[i], i - 1);
    return expanded;
  };
  EXPECT_THAT(part("layout"), ElementsAre(static_cast<int>(layout)));
  EXPECT_THAT(expected.size, ElementsAre(part("rows").at(0), part("cols").at(0)));
  const Int64s rows = index("row", layout == SparseLayout::kCsr);
  const Int64s cols = index("col", layout == SparseLayout::kCsc);
  std::vector<std::array<int64_t, 3>> entries;
  for (const int64_t value : part("values"))
    entries.push_back({rows.at(entries.size()), cols.at(entries.size()), value});
  EXPECT_THAT(entries, UnorderedElementsAreArray(expected.entries));
}

Entries Join(absl::Span<const Entries> matrices, std::optional<int> dim) {
  Entries all;
  for (const Entries& matrix : matrices) {
    const std::array shift = {dim == 1 ? 0 : all.size[0], dim == 0 ? 0 : all.size[1]};
    for (const auto& [row, col, value] : matrix.entries)
      all.entries.push_back({row + shift[0], col + shift[1], value});
    for (const size_t axis : {0, 1})
      all.size[axis] = std::max(all.size[axis], shift[axis] + matrix.size[axis]);
  }
  return all;
}

// The parameter is a seed.
class RandomMatricesTest : public testing::TestWithParam<int> {
 protected:
  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  // It may be empty, and may have duplicates.
  Entries RandomMatrix() {
    Entries matrix{.size = {Below(5), Below(5)}};
    matrix.entries.resize(matrix.size[0] * matrix.size[1] > 0 ? Below(9) : 0);
    for (auto& entry : matrix.entries)
      entry = {Below(matrix.size[0]), Below(matrix.size[1]), Below(1000)};
    return matrix;
  }
  SparseLayout RandomLayout() { return static_cast<SparseLayout>(1 + Below(4)); }

 private:
  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
};

TEST_P(RandomMatricesTest, JoinsInTheFirstLayoutAndCanBeUndone) {
  std::vector<Entries> matrices(1 + Below(5));
  std::vector<Encoded> encoded;
  encoded.reserve(matrices.size());
  std::vector<Sample> samples;
  for (Entries& matrix : matrices) {
    matrix = RandomMatrix();
    const Encoded& own = encoded.emplace_back(matrix, RandomLayout());
    samples.emplace_back().AddSparse({"m"}, own.layout, own.size, own.first, own.second,
                                     own.values);
  }
  const SparseLayout layout = encoded[0].layout;
  for (const std::optional<int> dim : std::array<std::optional<int>, 3>{0, 1, std::nullopt}) {
    const Strategy strategy{SparseCat{dim}};
    const Batch batch = Must(Collate(samples, strategy));
    ExpectMatrix(Join(matrices, dim), layout, batch);
    const Chunk undone = Must(Unbatch(batch));
    for (size_t i = 0; i < matrices.size(); ++i) ExpectMatrix(matrices[i], layout, undone, i);
    absl::Span<const Entries> rest = matrices;
    for (const Batch& part : Must(Split(batch, strategy, 2, /*even=*/false))) {
      ExpectMatrix(Join(rest.first(part.num_samples), dim), layout, part);
      ExpectMatrix(rest[0], layout, Must(Unbatch(part)), 0);
      rest.remove_prefix(part.num_samples);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomMatricesTest, testing::Range(0, 100));

class SparseCatTest : public testing::Test {
 protected:
  static Sample Csr(const Int64s& pointers, const Int64s& cols, int64_t rows = 2) {
    return Sample().AddSparse({"m"}, SparseLayout::kCsr, {rows, 2}, pointers, cols);
  }
  // With values of shape [2, width].
  static Sample WithValues(Sample sample, const Int64s& values) {
    return sample.Add(PartPath({"m"}, Part::kValues), values, {2, std::ssize(values) / 2});
  }

  const Int64s pointers_ = {0, 1, 2};
  const Int64s cols_ = {1, 0};
  const Int64s narrow_ = {1, 2};
};

TEST_F(SparseCatTest, JoinsTheValuesOfOnePatternInAnyLayout) {
  const Int64s wide_reversed = {5, 6, 3, 4};
  const Int64s coo_rows = {1, 0};
  const Int64s coo_cols = {0, 1};
  const Sample coo = Sample().AddSparse({"m"}, SparseLayout::kCoo, {2, 2}, coo_rows, coo_cols);
  const Batch batch =
      Must(Collate({WithValues(Csr(pointers_, cols_), narrow_), WithValues(coo, wide_reversed)},
                   {SparseCat{2}}));
  EXPECT_EQ(ValuesAt(batch, "m.col"), cols_);
  EXPECT_THAT(ValuesAt(batch, "m.values"), ElementsAre(1, 3, 4, 2, 5, 6));
  EXPECT_THAT(ValuesAt(Must(Unbatch(batch)), "m.values", 1), ElementsAre(3, 4, 5, 6));
}

TEST_F(SparseCatTest, RefusesToJoinTheValuesOfUnequalPatterns) {
  const Sample good = WithValues(Csr(pointers_, cols_), narrow_);
  const Int64s other_cols = {1, 1};
  const Int64s other_pointers = {0, 2, 2};
  for (const Sample& other : {Csr(pointers_, other_cols), Csr(other_pointers, cols_)}) {
    EXPECT_THAT(Collate({good, good, WithValues(other, narrow_)}, {SparseCat{2}}),
                Fails(kInvalid, "sample 2, field \"m\": its size or pattern differs"));
  }
}

TEST_F(SparseCatTest, ChecksARepeatedPatternAgainstEachSamplesSize) {
  const Sample thin = Sample().AddSparse({"m"}, SparseLayout::kCsr, {2, 1}, pointers_, cols_);
  EXPECT_THAT(Collate({Csr(pointers_, cols_), thin}, {SparseCat{}}),
              Fails(kInvalid, "sample 1, field \"m.col\": the value 1 is out of range"));
}

TEST_F(SparseCatTest, NamesTheSampleAndThePartThatIsMalformed) {
  const auto expect_error = [&](const Sample& bad, const std::string& problem) {
    for (const SparseCat cat : {SparseCat{0}, SparseCat{1}, SparseCat{}}) {
      EXPECT_THAT(Collate({Csr(pointers_, cols_), bad}, {cat}),
                  Fails(kInvalid, "sample 1, field \"m." + problem));
    }
  };
  expect_error(Csr(pointers_, {0, 2}), "col\": the value 2 is out of range");
  expect_error(Csr(pointers_, {INT64_MIN, 0}), "col\": the value -9223372036854775808");
  expect_error(Csr({0, 2, 1, 2}, cols_, 3), "rowptr\": falls from 2 to 1");
  expect_error(Csr({0, 1, 3}, cols_), "rowptr\": the value 3 is out of range");
  expect_error(Csr({1, 1, 2}, cols_), "rowptr\": must run from 0");
  expect_error(Csr({}, cols_), "rowptr\": has 0 elements, but needs 3");
  expect_error(Csr(pointers_, cols_, -1), "rows\": must be an integer from 0");
  expect_error(Sample().AddSparse({"m"}, SparseLayout::kCoo, {3, 2}, pointers_, cols_),
               "row\": has 3 elements, but needs 2");
  expect_error(Sample().AddSparse({"m"}, SparseLayout::kSorted, {2, 2}, cols_, cols_),
               "row\": falls from 1 to 0");
}

TEST_F(SparseCatTest, NeedsValuesInAllSamplesOrNone) {
  const Sample bare = Csr(pointers_, cols_);
  EXPECT_EQ(Must(Collate({bare, bare}, {SparseCat{}})).Find("m.values"), nullptr);
  EXPECT_THAT(Collate({WithValues(bare, narrow_), bare}, {SparseCat{}}),
              Fails(kInvalid, "sample 1, field \"m.values\": missing"));
}

TEST_F(SparseCatTest, MeasuresNoCacheThatSortingDrops) {
  const Int64s rows = {0, 1};
  const Sample cached = Sample()
                            .AddSparse({"m"}, SparseLayout::kSorted, {2, 2}, rows, cols_)
                            .Add(PartPath({"m"}, Part::kColptr), pointers_);
  const Sample csc = Sample().AddSparse({"m"}, SparseLayout::kCsc, {2, 2}, pointers_, cols_);
  // Three scalars, and a row and a column for each of four entries.
  for (const Plan::Mode mode : {Plan::Mode::kMeasure, Plan::Mode::kFull})
    EXPECT_EQ(Must(PlannedSize({cached, csc}, {SparseCat{}}, mode)), (3 + 2 * 4) * sizeof(int64_t));
}

}  // namespace
}  // namespace batchwire
