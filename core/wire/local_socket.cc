#include "core/wire/local_socket.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"

namespace batchwire {
namespace {

// A message of one stretch of bytes, with room for one descriptor.
struct SocketMessage {
  SocketMessage(const void* data, size_t size) : bytes{const_cast<void*>(data), size} {}

  iovec bytes;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &bytes,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

// Returns whether any is ready.
bool PollUntil(absl::Span<pollfd> watched, absl::Time deadline) {
  const timespec timeout =
      absl::ToTimespec(std::clamp(deadline - absl::Now(), absl::ZeroDuration(), absl::Hours(1)));
  return ppoll(watched.data(), watched.size(), &timeout, nullptr) > 0;
}

}  // namespace

absl::Status NotLocalProtocol() {
  return absl::UnavailableError("the peer does not speak the protocol of local:PATH");
}

absl::StatusOr<sockaddr_un> SocketAddress(absl::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path) ||
      path.find('\0') != absl::string_view::npos) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a socket's path must have 1 to ", sizeof(address.sun_path) - 1, " bytes, none of them 0"));
  }
  path.copy(address.sun_path, path.size());
  return address;
}

absl::StatusOr<Descriptor> OpenUnixSocket() {
  return Descriptor::Open(
      "a socket", [] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
}

int ConnectSocket(const Descriptor& socket, const sockaddr_un& address) {
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  return connect(socket.number(), generic, sizeof(address)) == 0 ? 0 : errno;
}

void WaitForHangUp(const Descriptor& socket) {
  pollfd watched{socket.number(), POLLRDHUP};
  while (poll(&watched, 1, -1) <= 0) {
  }
}

absl::StatusOr<std::unique_ptr<RecordSocket>> RecordSocket::Create(Descriptor socket,
                                                                   bool takes_descriptors) {
  BW_ASSIGN_OR_RETURN(Descriptor alarm, Descriptor::Open("an eventfd", [] {
                        return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
                      }));
  return std::unique_ptr<RecordSocket>(
      new RecordSocket(std::move(socket), std::move(alarm), takes_descriptors));
}

void RecordSocket::Post(const Record& record, absl::string_view body) {
  absl::StrAppend(&unsent_,
                  absl::string_view(reinterpret_cast<const char*>(&record), sizeof(record)), body);
}

void RecordSocket::Flush() {
  if (unsent_.empty()) return;
  const ssize_t sent = send(socket_.number(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent >= 0) {
    unsent_.erase(0, sent);
  } else if (errno != EAGAIN) {
    is_broken_ = true;
    unsent_.clear();
    Disconnect();
  }
}

bool RecordSocket::TrySend(const Record& record, const Descriptor& descriptor) {
  Flush();
  if (!is_clear()) return false;
  SocketMessage message(&record, sizeof(record));
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const int number = descriptor.number();
  std::memcpy(CMSG_DATA(rights), &number, sizeof(number));
  // The kernel never splits so few bytes.
  return sendmsg(socket_.number(), &message.header, MSG_NOSIGNAL) > 0;
}

short RecordSocket::events() const { return unsent_.empty() ? POLLIN : POLLIN | POLLOUT; }

std::vector<size_t> RecordSocket::WaitForAny(absl::Span<const RecordSocket* const> sockets,
                                             absl::Time deadline) {
  std::vector<pollfd> watched;
  for (const RecordSocket* socket : sockets)
    watched.push_back({socket->socket_.number(), socket->events()});
  std::vector<size_t> ready;
  if (!PollUntil(absl::MakeSpan(watched), deadline)) return ready;
  for (size_t i = 0; i < watched.size(); ++i) {
    if (watched[i].revents != 0) ready.push_back(i);
  }
  return ready;
}

bool RecordSocket::Poll(int socket, absl::Time deadline) {
  std::array<pollfd, 2> watched = {{{socket, events()}, {alarm_.number(), POLLIN}}};
  if (!PollUntil(absl::MakeSpan(watched), deadline)) return false;
  if (watched[1].revents != 0) {
    eventfd_t count = 0;
    eventfd_read(alarm_.number(), &count);
    alarm_set_ = false;
  }
  return (watched[0].revents & ~POLLOUT) != 0;
}

absl::Status RecordSocket::Wait(absl::Time deadline, std::vector<Received>& records) {
  if (!Poll(socket_.number(), deadline)) return absl::OkStatus();
  BW_RETURN_IF_ERROR(Receive());
  return Parse(records);
}

absl::Status RecordSocket::Receive() {
  std::array<char, 64 * kKiB> bytes;
  SocketMessage message(bytes.data(), bytes.size());
  // With its padding the room would hold a second descriptor, which nothing would close.
  message.header.msg_controllen = takes_descriptors_ ? CMSG_LEN(sizeof(int)) : 0;
  const ssize_t size = recvmsg(socket_.number(), &message.header, MSG_CMSG_CLOEXEC);
  if (size < 0 && errno == EAGAIN) return absl::OkStatus();
  if (size <= 0) return absl::UnavailableError("the connection was lost");
  unparsed_.append(bytes.data(), size);
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header)) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof(number));
    BW_ASSIGN_OR_RETURN(Descriptor descriptor,
                        Descriptor::Open("shared memory", [&] { return number; }));
    descriptors_.push_back(std::move(descriptor));
  }
  return absl::OkStatus();
}

absl::Status RecordSocket::Parse(std::vector<Received>& records) {
  absl::string_view rest = unparsed_;
  while (rest.size() >= sizeof(Record)) {
    Record record{};
    std::memcpy(&record, rest.data(), sizeof(record));
    const size_t body = record.has_body() ? record.size : 0;
    if (record.kind > Record::Kind::kRetired || body > Record::kLargestBody)
      return NotLocalProtocol();
    if (rest.size() < sizeof(record) + body) break;
    records.push_back({record, std::string(rest.substr(sizeof(record), body))});
    rest.remove_prefix(sizeof(record) + body);
  }
  unparsed_.erase(0, unparsed_.size() - rest.size());
  return absl::OkStatus();
}

absl::StatusOr<Descriptor> RecordSocket::TakeDescriptor() {
  if (descriptors_.empty()) {
    return absl::ResourceExhaustedError(
        "this process has too many open files to receive shared memory; raise ulimit -n");
  }
  Descriptor descriptor = std::move(descriptors_.front());
  descriptors_.pop_front();
  return descriptor;
}

void RecordSocket::Wake() {
  if (!alarm_set_.exchange(true)) eventfd_write(alarm_.number(), 1);
}

void RecordSocket::Disconnect() { shutdown(socket_.number(), SHUT_RDWR); }

}  // namespace batchwire
