#include "core/wire/pacer.h"

#include <gmock/gmock.h>

namespace batchwire {
namespace {

// How many messages of a mebibyte may leave, once one has made a round trip.
int MessagesInFlight(absl::Duration round_trip, size_t window = kGiB) {
  Pacer pacer;
  pacer.Start();
  pacer.NoteSent(kMiB, absl::UnixEpoch());
  pacer.NoteCredit(kMiB, window, absl::UnixEpoch() + round_trip);
  int count = 0;
  for (; pacer.MaySend(); ++count) pacer.NoteSent(kMiB, absl::UnixEpoch() + round_trip);
  return count;
}

TEST(PacerTest, LongerLinkCarriesMore) {
  EXPECT_EQ(MessagesInFlight(absl::Microseconds(100)), 2);
  EXPECT_EQ(MessagesInFlight(absl::Milliseconds(4)), 8);
}

TEST(PacerTest, NoMessageBeginsBeyondTheWindow) {
  EXPECT_EQ(MessagesInFlight(absl::Seconds(1), 4 * kMiB), 5);
}

TEST(PacerTest, PeerThatGivesNoCreditIsNeitherAwaitedNorSentAny) {
  Pacer pacer;
  pacer.NoteSent(kGiB, absl::UnixEpoch());
  pacer.NoteTaken(kGiB);
  EXPECT_TRUE(pacer.MaySend());
  EXPECT_EQ(pacer.TakeCredit(), std::nullopt);
}

TEST(PacerTest, SenderThatWaitsIsOwedACredit) {
  Pacer sender;
  Pacer receiver;
  receiver.Start();
  for (int i = 0; i < 5; ++i) {
    const std::optional<uint64_t> credit = receiver.TakeCredit();
    ASSERT_NE(credit, std::nullopt);
    sender.NoteCredit(credit.value_or(0), 0, absl::UnixEpoch());
    ASSERT_TRUE(sender.MaySend());
    for (; sender.MaySend(); receiver.NoteTaken(1000)) sender.NoteSent(1000, absl::UnixEpoch());
  }
}

}  // namespace
}  // namespace batchwire
