#include "client/cpp/channel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "absl/time/clock.h"
#include "core/base/status_macros.h"

// A message is an envelope, which holds the number of buffers, a Place for each, and those that
// have no segment of their own. It is the body of a kBytes, or else the segment that a kLent names.

namespace batchwire {
namespace {

constexpr size_t kLargestOnSocket = 16 * kKiB;
// Further large buffers share the envelope, which bounds the mappings and descriptors in use.
constexpr size_t kMostSegmentsPerMessage = 16;
// A segment that the peer keeps for this many messages more than can be under way is left to it.
constexpr size_t kPatience = 16;
// One that is free stays for this many more, as it may be needed only when the peer is slow.
constexpr int64_t kLongestRest = 1024;
// MADV_POPULATE_WRITE, which the headers of glibc 2.28 lack.
constexpr int kPopulateWrite = 23;
constexpr absl::Duration kRetryInterval = absl::Milliseconds(5);

size_t Aligned(size_t size) {
  return (size + Buffer::kAlignment - 1) / Buffer::kAlignment * Buffer::kAlignment;
}

absl::StatusOr<Descriptor> Duplicate(int socket) {
  return Descriptor::Open("a socket", [&] { return fcntl(socket, F_DUPFD_CLOEXEC, 0); });
}

}  // namespace

struct Channel::Reservation {
  Reservation(const Lender::Entry& entry, size_t size)
      : id(entry.id), segment(entry.segment), memory(segment.View(0, size)) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    if (!is_sent && !process.IsInherited()) segment.MarkReturned();
  }

  const uint32_t id;
  const Segment segment;
  const Buffer memory;
  const ProcessMark process;
  bool is_sent = false;
};

struct Channel::Place {
  static constexpr uint64_t kEnvelope = UINT64_MAX;

  uint64_t segment = kEnvelope;
  // How much of the segment is in use. Several buffers may be views of it.
  uint64_t extent = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

absl::StatusOr<std::unique_ptr<Channel>> Channel::Create(int socket, size_t depth) {
  BW_ASSIGN_OR_RETURN(Descriptor own, Duplicate(socket));
  fcntl(own.number(), F_SETFL, O_NONBLOCK);
  BW_ASSIGN_OR_RETURN(std::unique_ptr<RecordSocket> records,
                      RecordSocket::Create(std::move(own), /*takes_descriptors=*/true));
  return std::unique_ptr<Channel>(new Channel(std::move(records), depth));
}

Channel::Channel(std::unique_ptr<RecordSocket> socket, size_t depth)
    : socket_(std::move(socket)),
      patience_(static_cast<int64_t>(depth + kPatience)),
      lender_(*socket_),
      borrower_(*socket_) {}

absl::StatusOr<std::shared_ptr<Channel::Reservation>> Channel::Reserve(size_t size) {
  const Lender::Entry* entry = lender_.Reuse(size, num_sent_);
  if (entry == nullptr) {
    // The spare room is for batches of varying size, and costs nothing until it is written.
    BW_ASSIGN_OR_RETURN(const auto created, Segment::Create(size + size / 2));
    while ((entry = lender_.Add(created.first, created.second, num_sent_)) == nullptr) {
      Receive(absl::Now() + kRetryInterval);
      BW_RETURN_IF_ERROR(end_);
    }
    // One call is cheaper than a fault for each page.
    madvise(entry->segment.View(0, size).data(), size, kPopulateWrite);
  }
  return reserved_.emplace_back(std::make_shared<Reservation>(*entry, size));
}

absl::StatusOr<Buffer> Channel::Allocate(size_t size) {
  // The system refuses private memory that it can never supply, but not a segment.
  static const auto machine_bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  if (size < Lender::kSmallestLent || size > machine_bytes ||
      reserved_.size() >= kMostSegmentsPerMessage) {
    return Buffer::Allocate(size);
  }
  BW_ASSIGN_OR_RETURN(const std::shared_ptr<Reservation> reservation, Reserve(size));
  return Buffer(reservation, reservation->memory.data(), size);
}

const std::shared_ptr<Channel::Reservation>* Channel::Find(absl::string_view bytes) const {
  const auto found = std::ranges::find_if(reserved_, [&](const auto& reservation) {
    const absl::string_view memory = reservation->memory.view();
    return std::less_equal()(memory.begin(), bytes.begin()) &&
           std::less_equal()(bytes.end(), memory.end());
  });
  return found == reserved_.end() ? nullptr : &*found;
}

absl::StatusOr<std::optional<Channel::Place>> Channel::Lend(absl::string_view bytes) {
  if (bytes.size() < Lender::kSmallestLent) return std::nullopt;
  if (const auto* found = Find(bytes); found != nullptr && found->use_count() == 1) {
    const Reservation& own = **found;
    const auto offset = static_cast<size_t>(bytes.data() - own.memory.view().data());
    return Place{own.id, own.memory.size(), offset, bytes.size()};
  }
  if (reserved_.size() >= kMostSegmentsPerMessage) return std::nullopt;
  BW_ASSIGN_OR_RETURN(const std::shared_ptr<Reservation> copy, Reserve(bytes.size()));
  std::memcpy(copy->memory.data(), bytes.data(), bytes.size());
  return Place{copy->id, bytes.size(), 0, bytes.size()};
}

absl::Status Channel::Send(absl::Span<const absl::string_view> buffers) {
  absl::Status status = SendAll(buffers);
  reserved_.clear();
  ++num_sent_;
  lender_.Retire(num_sent_ - patience_, num_sent_ - patience_ - kLongestRest);
  socket_->Flush();
  return status;
}

absl::Status Channel::SendAll(absl::Span<const absl::string_view> buffers) {
  const uint64_t count = buffers.size();
  std::vector<Place> places;
  size_t size = sizeof(count) + count * sizeof(Place);
  for (const absl::string_view bytes : buffers) {
    BW_ASSIGN_OR_RETURN(const std::optional<Place> lent, Lend(bytes));
    places.push_back(lent.value_or(Place{.offset = Aligned(size), .size = bytes.size()}));
    if (!lent) size = Aligned(size) + bytes.size();
  }

  std::shared_ptr<Reservation> shared;
  if (size > kLargestOnSocket) {
    BW_ASSIGN_OR_RETURN(shared, Reserve(size));
  }
  std::string body(shared != nullptr ? 0 : size, '\0');
  char* envelope = shared != nullptr ? reinterpret_cast<char*>(shared->memory.data()) : body.data();
  std::memcpy(envelope, &count, sizeof(count));
  for (size_t i = 0; i < count; ++i) {
    const Place& place = places[i];
    std::memcpy(envelope + sizeof(count) + i * sizeof(Place), &place, sizeof(Place));
    if (place.segment == Place::kEnvelope) {
      buffers[i].copy(envelope + place.offset, place.size);
    } else {
      (*std::ranges::find(reserved_, place.segment, &Reservation::id))->is_sent = true;
    }
  }
  if (shared != nullptr) {
    shared->is_sent = true;
    socket_->Post({Record::Kind::kLent, shared->id, size});
  } else {
    socket_->Post({.kind = Record::Kind::kBytes, .size = size}, body);
  }
  return absl::OkStatus();
}

std::optional<Channel::Message> Channel::Take() {
  if (inbox_.empty()) return std::nullopt;
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  return message;
}

void Channel::Wait(absl::Span<Channel* const> channels, absl::Time deadline) {
  std::vector<const RecordSocket*> sockets;
  for (const Channel* channel : channels) {
    sockets.push_back(channel->socket_.get());
    if (!channel->inbox_.empty() || !channel->end_.ok()) deadline = absl::InfinitePast();
  }
  // Each descriptor ends a read, so a message may take several.
  for (std::vector<size_t> ready; !(ready = RecordSocket::WaitForAny(sockets, deadline)).empty();
       deadline = absl::InfinitePast()) {
    for (const size_t index : ready) {
      channels[index]->Receive(absl::InfinitePast());
      if (!channels[index]->end_.ok()) return;
    }
  }
}

void Channel::Receive(absl::Time deadline) {
  if (!end_.ok()) return;
  std::vector<RecordSocket::Received> records;
  const absl::Status status = socket_->Wait(deadline, records);
  for (RecordSocket::Received& received : records) {
    if (end_.ok()) end_ = Handle(std::move(received));
  }
  end_.Update(status);
  socket_->Flush();
}

absl::Status Channel::Handle(RecordSocket::Received received) {
  const Record& record = received.record;
  if (record.kind != Record::Kind::kBytes && record.kind != Record::Kind::kLent)
    return borrower_.Follow(record);
  BW_ASSIGN_OR_RETURN(const Buffer envelope, record.has_body()
                                                 ? Buffer::FromString(std::move(received.body))
                                                 : borrower_.Borrow(record.id, record.size));
  BW_ASSIGN_OR_RETURN(Message message, Open(envelope));
  inbox_.push_back(std::move(message));
  return absl::OkStatus();
}

absl::StatusOr<Channel::Message> Channel::Open(const Buffer& envelope) const {
  uint64_t count = 0;
  if (envelope.view().copy(reinterpret_cast<char*>(&count), sizeof(count)) < sizeof(count) ||
      count > (envelope.size() - sizeof(count)) / sizeof(Place)) {
    return NotLocalProtocol();
  }
  Message message;
  std::map<uint64_t, Buffer> loans = {{Place::kEnvelope, envelope}};
  for (size_t i = 0; i < count; ++i) {
    Place place;
    std::memcpy(&place, envelope.data() + sizeof(count) + i * sizeof(Place), sizeof(Place));
    if (!loans.contains(place.segment)) {
      BW_ASSIGN_OR_RETURN(loans[place.segment], borrower_.Borrow(place.segment, place.extent));
    }
    const Buffer& loan = loans[place.segment];
    if (place.offset > loan.size() || place.size > loan.size() - place.offset)
      return NotLocalProtocol();
    Buffer& buffer = message.emplace_back(loan.Slice(place.offset, place.size));
    if (place.size >= Lender::kSmallestLent) continue;
    BW_ASSIGN_OR_RETURN(buffer, Buffer::Allocate(place.size));
    std::copy_n(loan.data() + place.offset, place.size, buffer.data());
  }
  return message;
}

absl::Status Channel::ExitAfterPeer(absl::Duration grace) {
  BW_ASSIGN_OR_RETURN(Descriptor watched, Duplicate(socket_->descriptor().number()));
  std::thread([watched = std::move(watched), grace] {
    WaitForHangUp(watched);
    absl::SleepFor(grace);
    _exit(1);
  }).detach();
  return absl::OkStatus();
}

}  // namespace batchwire
