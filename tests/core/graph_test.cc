#include "tests/core/outputs.h"

namespace batchwire {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

template <typename Index>
Sample MakeGraph(int64_t nodes, const std::vector<Index>& edges) {
  return Sample().Add({"num_nodes"}, nodes).Add({"edge_index"}, edges, {2, std::ssize(edges) / 2});
}

class GraphTest : public testing::Test {
 protected:
  const Int64s one_edge_ = {0, 1};
  const Int64s no_edges_;
  const Int64s two_edges_ = {0, 2, 1, 0};
  const std::vector<Sample> graphs_ = {MakeGraph(2, one_edge_), MakeGraph(0, no_edges_),
                                       MakeGraph(3, two_edges_), MakeGraph(2, one_edge_)};
};

TEST_F(GraphTest, ShiftsEdgesByTheNodesBeforeThem) {
  const Batch batch = Must(Collate(graphs_, {Graph{.follow_batch = {"edge_index"}}}));
  EXPECT_THAT(ValuesAt(batch, "edge_index"), ElementsAre(0, 2, 4, 5, 1, 3, 2, 6));
  EXPECT_THAT(ValuesAt(batch, "batch"), ElementsAre(0, 0, 2, 2, 2, 3, 3));
  EXPECT_THAT(ValuesAt(batch, "ptr"), ElementsAre(0, 2, 2, 5, 7));
  EXPECT_THAT(ValuesAt(batch, "edge_index_ptr"), ElementsAre(0, 1, 1, 3, 4));
}

TEST_F(GraphTest, UnbatchTakesTheShiftsOff) {
  const Chunk samples = Must(Unbatch(Must(Collate(graphs_, {Graph{}}))));
  EXPECT_THAT(ValuesAt(samples, "edge_index", 1), IsEmpty());
  EXPECT_EQ(ValuesAt(samples, "edge_index", 2), two_edges_);
  EXPECT_EQ(ValuesAt(samples, "edge_index", 3), one_edge_);
}

TEST_F(GraphTest, SplitRestartsIndicesAndOffsets) {
  const std::vector<Batch> parts = Must(Split(Must(Collate(graphs_, {Graph{}})), {Graph{}}, 2));
  EXPECT_THAT(ValuesAt(parts.at(1), "edge_index"), ElementsAre(0, 2, 3, 1, 0, 4));
  EXPECT_THAT(ValuesAt(parts.at(1), "batch"), ElementsAre(0, 0, 0, 1, 1));
  EXPECT_THAT(ValuesAt(parts.at(1), "ptr"), ElementsAre(0, 3, 5));
}

TEST_F(GraphTest, ShiftsEachEndOfAnEdgeTypeByItsOwnNodes) {
  const Sample full = Sample()
                          .Add({"a", "num_nodes"}, 1)
                          .Add({"b", "num_nodes"}, 5)
                          .Add({"a__to__b", "edge_index"}, one_edge_, {2, 1});
  const Batch batch = Must(Collate({full, Sample().Add({"a", "num_nodes"}, 2), full}, {Graph{}}));
  EXPECT_THAT(ValuesAt(batch, "a__to__b.edge_index"), ElementsAre(0, 3, 1, 6));
  EXPECT_THAT(ValuesAt(batch, "b.ptr"), ElementsAre(0, 5, 5, 10));
}

TEST_F(GraphTest, WidensIndicesOnlyWhereTheyWouldWrap) {
  const std::vector<int8_t> edge = {0, 63};
  const auto join = [&](int64_t nodes) {
    return Must(Collate({MakeGraph(nodes, edge), MakeGraph(64, edge)}, {Graph{}}));
  };
  EXPECT_THAT(ValuesAt<int8_t>(join(64), "edge_index"), ElementsAre(0, 64, 63, 127));
  EXPECT_THAT(ValuesAt(join(65), "edge_index"), ElementsAre(0, 65, 63, 128));
}

TEST_F(GraphTest, NamesTheSampleAndTheFieldThatIsMalformed) {
  const auto expect_error = [&](const Sample& bad, const std::string& problem) {
    EXPECT_THAT(Collate({graphs_[0], bad}, {Graph{}}),
                Fails(kInvalid, "sample 1, field \"" + problem));
  };
  expect_error(MakeGraph(1, one_edge_), "edge_index\": the index 1 is out of range");
  expect_error(MakeGraph(0, one_edge_), "edge_index\": the index 0 is out of range");
  expect_error(MakeGraph<int8_t>(999, {0, -1}), "edge_index\": the index -1 is out of range");
  expect_error(MakeGraph(-1, no_edges_), "num_nodes\": is not a count");
  expect_error(MakeGraph(INT64_MAX, no_edges_), "num_nodes\": is not a count");
  expect_error(Sample().Add({"num_nodes"}, 3).Add({"edge_index"}, two_edges_, {4, 1}),
               "edge_index\": got shape [4, 1]");
}

TEST_F(GraphTest, RefusesBipartiteEdgesThatLackARowForEachEnd) {
  const Sample graph = Sample().Add({"s"}, 3).Add({"t"}, 3).Add({"links"}, two_edges_, {1, 4});
  EXPECT_THAT(Collate({graph}, {Graph{.index = {{"links", {"s", "t"}}}}}),
              Fails(kInvalid, "indices into 2 sets of nodes need [2, n]"));
}

TEST_F(GraphTest, CheckFindsIndicesThatNoIntegerTypeHoldsTogether) {
  const auto check = [&](const Sample& other) {
    return PlannedSize({graphs_[0], other}, {Graph{}}, Plan::Mode::kCheck).status();
  };
  EXPECT_EQ(check(MakeGraph<uint32_t>(2, {0, 1})), absl::OkStatus());
  EXPECT_THAT(check(MakeGraph<uint64_t>(2, {0, 1})),
              Fails(kInvalid, "sample 1, field \"edge_index\": no integer type holds both"));
}

}  // namespace
}  // namespace batchwire
