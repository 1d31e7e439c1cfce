// The local transport's framing, over a socketpair. An input is a schedule: either of a peer that
// sends whatever it likes, or of two streams that must deliver each other's frames.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/status_macros.h"
#include "core/wire/local_loans.h"
#include "core/wire/local_stream.h"
#include "tests/fuzz/harness.h"

namespace batchwire::fuzz {
namespace {

using Kind = Record::Kind;

constexpr size_t kRing = LocalStream::kRingBytes;
constexpr size_t kMostAdmitted = 4 * kMiB;
constexpr int kMostSteps = 48;

// One end of a call. It borrows segments, as a client does, and may lend them, as a server does.
class End final : public LocalStream {
 public:
  End(Descriptor descriptor, bool takes_descriptors, bool lends)
      : LocalStream(RequireOk(RecordSocket::Create(std::move(descriptor), takes_descriptors),
                              "an eventfd opens")),
        lends_(lends) {}

  using LocalStream::UseRings;

  void Poll() { Wait(absl::InfinitePast()); }

 private:
  absl::Status Handle(RecordSocket::Received received) override {
    const Record record = received.record;
    if (record.kind != Kind::kLent && record.kind != Kind::kWeight) return borrower_.Follow(record);
    Buffer lent;
    if (record.kind == Kind::kLent) {
      BW_ASSIGN_OR_RETURN(lent, borrower_.Borrow(record.id, record.size));
    }
    Enqueue(std::move(received), std::move(lent));
    return absl::OkStatus();
  }

  std::optional<uint32_t> Lend(const Rope& buffer) override {
    const size_t size = RopeSize(buffer);
    if (!lends_ || size < 4 * kKiB) return std::nullopt;
    lender_.Retire(++clock_ - 3);
    const Lender::Entry* entry = lender_.Reuse(size, clock_);
    if (entry == nullptr) {
      const auto created = RequireOk(Segment::Create(size), "a segment is created");
      entry = lender_.Add(created.first, created.second, clock_);
    }
    if (entry == nullptr) return std::nullopt;
    Joined(buffer).copy(reinterpret_cast<char*>(entry->segment.View(0, size).data()), size);
    return entry->id;
  }

  const bool lends_;
  Lender lender_{socket()};
  Borrower borrower_{socket()};
  int64_t clock_ = 0;
};

Descriptor Own(int number) {
  return RequireOk(Descriptor::Open("a descriptor", [=] { return number; }), "it opens");
}

std::pair<Descriptor, Descriptor> OpenSocketPair() {
  std::array<int, 2> numbers = {-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, numbers.data());
  return {Own(numbers[0]), Own(numbers[1])};
}

// Each is allocated alone, so that AddressSanitizer sees an overrun.
const Buffer& Ring(size_t index) {
  static const std::array rings = {Buffer::FromString(std::string(kRing, '\0')),
                                   Buffer::FromString(std::string(kRing, '\0'))};
  return rings[index];
}

const Buffer& Noise() {
  static const Buffer noise = Buffer::FromString(RandomInputs(1, 2 * kMiB)[0]);
  return noise;
}

// Mostly small, and otherwise beside one of the transport's thresholds.
size_t ChooseSize(Choices& choices) {
  if (!choices.OneIn(4)) return choices.Below(8);
  const size_t threshold = choices.OneIn(32) ? choices.Pick({kRing / 4, kRing, kRing + kKiB})
                                             : choices.Pick<size_t>({64, 4 * kKiB, 5 * kKiB});
  return threshold + choices.Pick<size_t>({0, 1, SIZE_MAX});
}

// Its header is one number, in field 1.
Frame ChooseFrame(Choices& choices) {
  Frame frame;
  if (!choices.OneIn(8)) frame.header = {'\x08', static_cast<char>(choices.Below(128))};
  frame.buffers.resize(choices.Below(3));
  for (Rope& buffer : frame.buffers) {
    for (int count = choices.Below(3); count > 0; --count)
      buffer.push_back(Noise().Slice(choices.Below(256), ChooseSize(choices)));
  }
  return frame;
}

std::vector<std::string> PartsOf(const Frame& frame) {
  std::vector<std::string> parts = {frame.header};
  for (const Rope& buffer : frame.buffers) parts.push_back(Joined(buffer));
  return parts;
}

// One way of a call between two streams.
struct Direction {
  void Write(Frame frame) {
    if (!writer.CanWrite()) return;
    expected.push_back(PartsOf(frame));
    writer.Write(std::move(frame));
  }

  void Close(absl::StatusCode code) {
    if (writer.CanWrite()) writer.Close(status.emplace(code, "the reason"));
  }

  void Read(bool admits) {
    const Stream::Incoming incoming = reader.Read([=](size_t) { return admits; });
    if (incoming.frame) {
      Require(!expected.empty() && PartsOf(*incoming.frame) == expected.front(),
              "frames arrive unchanged and in order");
      expected.pop_front();
    }
    if (!incoming.end) return;
    Require(expected.empty() && incoming.end == status, "the status follows the last frame");
    has_ended = true;
  }

  End& writer;
  End& reader;
  std::deque<std::vector<std::string>> expected = {};
  std::optional<absl::Status> status = {};
  bool has_ended = false;
};

void RunTwoStreams(Choices& choices) {
  auto [one, other] = OpenSocketPair();
  End server(std::move(one), /*takes_descriptors=*/false, /*lends=*/choices.OneIn(2));
  End client(std::move(other), /*takes_descriptors=*/true, /*lends=*/false);
  if (choices.OneIn(2)) {
    server.UseRings(Ring(0), Ring(1));
    client.UseRings(Ring(1), Ring(0));
  }
  std::array<Direction, 2> both = {{{server, client}, {client, server}}};
  for (int step = 0; step < kMostSteps && !choices.empty(); ++step) {
    Direction& direction = both[choices.Below(2)];
    const int action = choices.Below(16);
    if (action < 6) direction.Write(ChooseFrame(choices));
    if (action >= 6 && action < 10) direction.reader.Poll();
    if (action >= 10 && action < 15) direction.Read(/*admits=*/action != 10);
    if (action == 15) direction.Close(static_cast<absl::StatusCode>(choices.Below(17)));
  }
  for (int round = 0; !both[0].has_ended || !both[1].has_ended; ++round) {
    Require(round < 10'000, "two streams that keep reading never wait for each other");
    for (Direction& direction : both) {
      direction.Close(absl::StatusCode::kOk);
      direction.reader.Poll();
      direction.Read(/*admits=*/true);
    }
  }
}

// Sends a stream anything. What the socket has no room for is lost.
class RoguePeer {
 public:
  RoguePeer(Descriptor socket, Choices& choices) : socket_(std::move(socket)), choices_(choices) {}

  void SendBytes() { Send(choices_.Bytes(choices_.Below(40))); }

  void SendRecord() {
    Record record{static_cast<Kind>(choices_.Below(12)), choices_.Pick<uint32_t>({0, 1, 14, ~0U})};
    std::string body;
    if (record.kind == Kind::kFrame) {
      for (int count = choices_.Below(4); count > 0; --count) body += Raw(ChooseClaim());
    } else if (record.has_body()) {
      body = std::string(choices_.OneIn(2) ? choices_.Bytes(choices_.Below(8))
                                           : Noise().view().substr(0, ChooseSize(choices_)));
    }
    record.size = record.has_body() && !choices_.OneIn(16) ? body.size() : ChooseClaim();
    std::vector<Descriptor> files;
    for (int count = record.kind == Kind::kSegment ? choices_.Pick({1, 1, 0, 2}) : 0; count > 0;
         --count) {
      files.push_back(ChooseFile());
    }
    Send(Raw(record) + body, files);
  }

  // Far more than the window allows, in a few bytes.
  void SendFlood() {
    const std::string record = Raw(Record{static_cast<Kind>(choices_.Below(11))});
    std::string records = record;
    while (records.size() < 64 * kKiB) records += records;
    Send(records);
  }

  void Drain() {
    static std::array<char, kRing> sink;
    std::ignore = recv(socket_.number(), sink.data(), sink.size(), 0);
  }

  void Shut(int how) { shutdown(socket_.number(), how); }

 private:
  template <typename T>
  static std::string Raw(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof(value)};
  }

  uint64_t ChooseClaim() {
    if (!choices_.OneIn(8)) return ChooseSize(choices_);
    return choices_.Pick<uint64_t>(
        {uint64_t{1} << 31, kMaxTensorBytes, UINT64_MAX, ~uint64_t{127}});
  }

  Descriptor ChooseFile() {
    Descriptor file = Own(memfd_create("segment", MFD_ALLOW_SEALING));
    const auto size = choices_.Pick<off_t>({4096, 128, 64, 0, 1, 65, 8192});
    Require(ftruncate(file.number(), size) == 0, "a file is resized");
    if (!choices_.OneIn(4)) fcntl(file.number(), F_ADD_SEALS, F_SEAL_SHRINK);
    return file;
  }

  void Send(absl::string_view bytes, absl::Span<const Descriptor> files = {}) {
    iovec stretch{const_cast<char*>(bytes.data()), bytes.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
    msghdr message{.msg_iov = &stretch, .msg_iovlen = 1};
    if (!files.empty()) {
      message.msg_control = control.data();
      message.msg_controllen = control.size();
      cmsghdr* rights = CMSG_FIRSTHDR(&message);
      *rights = {CMSG_LEN(files.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
      for (size_t i = 0; i < files.size(); ++i) {
        const int number = files[i].number();
        std::memcpy(CMSG_DATA(rights) + i * sizeof(int), &number, sizeof(int));
      }
    }
    sendmsg(socket_.number(), &message, MSG_NOSIGNAL);
  }

  const Descriptor socket_;
  Choices& choices_;
};

// Holds a stream to what Stream promises, whatever its peer does.
class Reader {
 public:
  explicit Reader(End& stream) : stream_(stream) {}

  // Whether the input has ended, or its next frame is too large.
  bool is_done() const { return end_ || offered_ > kMostAdmitted; }

  void Read() {
    const Stream::Incoming incoming =
        stream_.Read([&](size_t bytes) { return offered_.emplace(bytes) <= kMostAdmitted; });
    Require(!incoming.frame || !incoming.end, "a frame and the end come apart");
    Require(!end_ || incoming.end == end_, "the end is final");
    end_ = incoming.end;
    if (!incoming.frame) return;
    Require(offered_ && incoming.frame->size_bytes() <= *offered_, "a frame was admitted");
    offered_.reset();
    for (const Rope& buffer : incoming.frame->buffers) {
      Require(IsOneAlignedPiece(buffer), "a buffer is one aligned piece");
      std::ignore = Joined(buffer);  // For the sanitizers to see every byte read.
    }
  }

 private:
  End& stream_;
  std::optional<size_t> offered_;
  std::optional<absl::Status> end_;
};

void RunRoguePeer(Choices& choices) {
  auto [one, other] = OpenSocketPair();
  End stream(std::move(one), /*takes_descriptors=*/!choices.OneIn(4), /*lends=*/false);
  if (choices.OneIn(2)) stream.UseRings(Ring(0), Ring(1));
  RoguePeer peer(std::move(other), choices);
  Reader reader(stream);
  for (int step = 0; step < kMostSteps && !choices.empty(); ++step) {
    const int action = choices.Below(32);
    if (action < 16) peer.SendRecord();
    if (action >= 16 && action < 20) stream.Poll();
    if (action >= 20 && action < 24) reader.Read();
    if (action == 24) peer.SendBytes();
    if (action == 25) peer.Drain();
    if (action == 26) peer.Shut(choices.Pick({SHUT_RD, SHUT_WR}));
    if (action == 27 && choices.OneIn(64)) peer.SendFlood();
    if (action == 28 && stream.CanWrite()) stream.Write(ChooseFrame(choices));
    if (action == 29 && stream.CanWrite()) stream.Close(absl::AbortedError("the reason"));
    if (action == 30) stream.DiscardInput();
    if (action == 31) stream.Wake();
  }
  peer.Shut(SHUT_RDWR);
  for (int round = 0; !reader.is_done(); ++round) {
    Require(round < 10'000, "the input ends once the peer is gone");
    stream.Poll();
    reader.Read();
  }
}

// Descriptors are numbered from the lowest that is free, so a leaked one is among the first.
int CountOpenDescriptors() {
  std::array<pollfd, 64> all{};
  for (int number = 0; pollfd& each : all) each.fd = number++;
  poll(all.data(), all.size(), 0);
  return static_cast<int>(
      std::ranges::count_if(all, [](const pollfd& each) { return each.revents != POLLNVAL; }));
}

}  // namespace

void TestInput(absl::string_view input) {
  const int num_open = CountOpenDescriptors();
  Choices choices(input);
  if (choices.OneIn(4)) {
    RunTwoStreams(choices);
  } else {
    RunRoguePeer(choices);
  }
  Require(CountOpenDescriptors() == num_open, "no descriptor is left open");
}

std::vector<std::string> Seeds() { return RandomInputs(64, 128); }

}  // namespace batchwire::fuzz
