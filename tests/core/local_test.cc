#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>

#include "core/wire/local_segment.h"
#include "core/wire/local_socket.h"
#include "tests/support/matchers.h"

namespace batchwire {
namespace {

Descriptor OpenMemory(off_t size) {
  Descriptor memory = Must(Descriptor::Open("memory", [] { return memfd_create("test", 0); }));
  EXPECT_EQ(ftruncate(memory.number(), size), 0);
  return memory;
}

TEST(SegmentTest, MapsOnlyASizeThatEndsInAnAlignedMark) {
  EXPECT_EQ(Must(Segment::Map(OpenMemory(64))).capacity(), 0);
  for (const off_t size : {0, 1, 63, 65}) {
    EXPECT_THAT(Segment::Map(OpenMemory(size)).status(),
                Fails(absl::StatusCode::kUnavailable, "does not speak the protocol"));
  }
}

ptrdiff_t NumOpenDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

void SendTwoDescriptors(const Descriptor& socket, const Descriptor& sent) {
  Record record{Record::Kind::kSegment};
  iovec bytes{&record, sizeof(record)};
  const std::array numbers = {sent.number(), sent.number()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(numbers))> control{};
  const msghdr message{.msg_iov = &bytes,
                       .msg_iovlen = 1,
                       .msg_control = control.data(),
                       .msg_controllen = control.size()};
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  *rights = {CMSG_LEN(sizeof(numbers)), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), numbers.data(), sizeof(numbers));
  ASSERT_EQ(sendmsg(socket.number(), &message, 0), sizeof(record));
}

TEST(RecordSocketTest, KeepsOnlyTheFirstDescriptorOfARecord) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  const auto own = [](int end) { return Must(Descriptor::Open("an end", [=] { return end; })); };
  const Descriptor peer = own(ends[0]);
  const auto socket = Must(RecordSocket::Create(own(ends[1]), /*takes_descriptors=*/true));
  SendTwoDescriptors(peer, OpenMemory(64));

  const ptrdiff_t before = NumOpenDescriptors();
  std::vector<RecordSocket::Received> records;
  ASSERT_EQ(socket->Wait(absl::InfinitePast(), records), absl::OkStatus());
  EXPECT_EQ(socket->TakeDescriptor().status(), absl::OkStatus());
  EXPECT_EQ(NumOpenDescriptors(), before);
}

}  // namespace
}  // namespace batchwire
