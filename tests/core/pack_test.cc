#include "tests/core/outputs.h"

namespace batchwire {
namespace {

using ::testing::ElementsAre;

class PackTest : public testing::Test {
 protected:
  std::vector<Sample> Samples(const char* name) const {
    std::vector<Sample> samples;
    samples.reserve(documents_.size());
    for (const Int64s& document : documents_) samples.emplace_back().Add({name}, document);
    return samples;
  }

  const std::vector<Int64s> documents_ = {{1}, {}, {2, 3, 4}, {5, 6}};
};

TEST_F(PackTest, JoinsAllIntoOneRowWithHuggingFacesNames) {
  const Batch batch =
      Must(Collate(Samples("input_ids"), {Pack{.style = Pack::Style::kHuggingFace}}));
  EXPECT_THAT(batch.Find("input_ids")->tensor().shape, ElementsAre(1, 6));
  EXPECT_THAT(ValuesAt(batch, "labels"), ElementsAre(-100, -100, 3, 4, -100, 6));
  EXPECT_THAT(ValuesAt(batch, "position_ids"), ElementsAre(0, 0, 1, 2, 0, 1));
  EXPECT_THAT(ValuesAt<int32_t>(batch, "cu_seq_lens_q"), ElementsAre(0, 1, 4, 6));
  EXPECT_THAT(ValuesAt(batch, "max_length_k"), ElementsAre(3));
}

TEST_F(PackTest, FillsRowsLongestFirstAndMakesPaddingASegment) {
  const Batch batch = Must(Collate(Samples("ids"), {Pack{.length = 4, .value = int64_t{9}}}));
  EXPECT_THAT(ValuesAt(batch, "ids"), ElementsAre(2, 3, 4, 1, 5, 6, 9, 9));
  EXPECT_THAT(ValuesAt(batch, "segment_ids"), ElementsAre(1, 1, 1, 2, 1, 1, 0, 0));
  EXPECT_THAT(ValuesAt(batch, "position_ids"), ElementsAre(0, 1, 2, 0, 0, 1, 0, 1));
  EXPECT_THAT(ValuesAt<int32_t>(batch, "cu_seqlens"), ElementsAre(0, 3, 4, 6, 8));
}

TEST_F(PackTest, UnbatchRejoinsPiecesAndRestoresLabels) {
  for (const int64_t length : {1, 2, 3, 7}) {
    const Pack pack{.length = length, .overflow = Pack::Overflow::kSplit};
    const Chunk samples = Must(Unbatch(Must(Collate(Samples("labels"), {pack}))));
    for (size_t i = 0; i < documents_.size(); ++i)
      EXPECT_EQ(ValuesAt(samples, "labels", i), documents_[i]);
  }
}

TEST_F(PackTest, SplitPacksEachPartAnew) {
  const Strategy strategy{Pack{.length = 3}};
  const std::vector<Batch> parts =
      Must(Split(Must(Collate(Samples("ids"), strategy)), strategy, 2));
  EXPECT_THAT(ValuesAt(parts.at(0), "ids"), ElementsAre(1, 0, 0));
  EXPECT_THAT(ValuesAt(parts.at(1), "ids"), ElementsAre(2, 3, 4, 5, 6, 0));
}

TEST_F(PackTest, RefusesALongSampleUnlessToldToTruncate) {
  EXPECT_THAT(Collate(Samples("ids"), {Pack{.length = 2}}),
              Fails(kInvalid, "sample 2, field \"ids\": got 3 tokens, but a row holds 2"));
  const Pack pack{.length = 2, .overflow = Pack::Overflow::kTruncate};
  EXPECT_THAT(ValuesAt(Must(Collate(Samples("ids"), {pack})), "ids"),
              ElementsAre(2, 3, 5, 6, 1, 0));
}

TEST_F(PackTest, RefusesMalformedInput) {
  const Int64s padded = {1, 0};
  EXPECT_THAT(Collate({Sample().Add({"ids"}, padded).Add({"attention_mask"}, padded)}, {Pack{}}),
              Fails(kInvalid, "sample 0, field \"attention_mask\": must be a vector of ones"));
  EXPECT_THAT(Collate({Sample().Add({"a"}, padded).Add({"b"}, documents_[2])}, {Pack{}}),
              Fails(kInvalid, "sample 0, field \"b\": got length 3"));
  EXPECT_THAT(Collate({Sample().Add({"a"}, 1)}, {Pack{}}), Fails(kInvalid, "no sequence to pack"));
  EXPECT_THAT(Collate(Samples("ids"), {Pack{.length = 0}}), Fails(kInvalid, "length is 0"));
}

TEST_F(PackTest, RefusesAnAttentionMaskWithMoreAxesEvenIfItIsEmpty) {
  EXPECT_THAT(Collate({Sample().Add({"attention_mask"}, Int64s(), {3, 0})}, {Pack{}}),
              Fails(kInvalid, "sample 0, field \"attention_mask\": must be a vector of ones"));
}

}  // namespace
}  // namespace batchwire
