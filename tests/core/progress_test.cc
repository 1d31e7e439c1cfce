#include <random>
#include <set>

#include "core/wire/progress_codec.h"
#include "tests/support/matchers.h"

namespace batchwire {
namespace {

History::Record StepWith(Position position, std::initializer_list<SampleRange> ranges) {
  StepRecord record{.position = position};
  for (const SampleRange& range : ranges) record.ids.Append(range);
  return std::make_shared<const StepRecord>(std::move(record));
}

TEST(SequenceSetTest, AgreesWithAPlainSet) {
  for (int seed = 1; seed <= 100; ++seed) {
    std::minstd_rand random(seed);
    SequenceSet ours;
    std::set<uint64_t> plain;
    for (int count = 0; count < 12; ++count) {
      const uint64_t begin = random() % 300;
      const uint64_t end = begin + 1 + random() % (count % 2 == 0 ? 3 : 90);
      ours.Add({begin, end});
      for (uint64_t number = begin; number < end; ++number) plain.insert(number);
    }
    std::vector<uint64_t> exceptions;
    for (uint64_t number = 0; number < 400; ++number) {
      ASSERT_EQ(ours.Contains(number), plain.contains(number)) << number;
      if (number < *plain.rbegin() && !plain.contains(number)) exceptions.push_back(number);
    }
    EXPECT_EQ(ours.watermark(), *plain.rbegin() + 1);
    EXPECT_EQ(ours.Exceptions(), exceptions);
    EXPECT_EQ(ours, SequenceSet(ours.watermark(), exceptions));
  }
}

TEST(HistoryTest, CheckpointCoversOnlyTheStepsBeforeIt) {
  History history;
  history.Add(StepWith({0, 0}, {{0, 0, 2}, {1, 3, 1}}));
  history.Add(StepWith({0, 1}, {{1, 0, 2}}));
  const Checkpoint first = history.At({0, 1});
  EXPECT_EQ(first.settled.at(0), SequenceSet(2));
  EXPECT_EQ(first.settled.at(1), SequenceSet(4, {0, 1, 2}));
  history.Trim({0, 1});
  EXPECT_EQ(history.At({0, 2}).settled.at(1), SequenceSet(4, {2}));
  EXPECT_EQ(history.At({0, 2}).summary.delivered, 5);
}

TEST(HistoryTest, RecordThatLeapsFarAheadIsRefusedBeforeItIsApplied) {
  History history;
  history.Add(StepWith({0, 0}, {{0, 1001, 1}}));
  v1::History message;
  Encode(history, message);
  EXPECT_TRUE(absl::IsInvalidArgument(batchwire::Decode(message, 1001).status()));
  message.mutable_records(0)->mutable_ids(0)->set_first_sequence(1000);
  EXPECT_EQ(Must(batchwire::Decode(message, 1001)).At({0, 1}).settled.at(0).watermark(), 1001);
}

}  // namespace
}  // namespace batchwire
