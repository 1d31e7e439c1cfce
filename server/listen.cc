#include "server/listen.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/wire/local_socket.h"
#include "core/wire/security.h"

namespace batchwire {
namespace {

constexpr absl::string_view kUnixScheme = "unix:";

constexpr absl::Duration kRetryInterval = absl::Milliseconds(10);
constexpr absl::Duration kLongestLockWait = absl::Seconds(1);

absl::Status CannotListen(const std::string& path, int error) {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", Quoted(path), ": ",
                                             std::system_category().message(error),
                                             "; choose a path in a directory that you can write"));
}

// Whether `path` is unused, or a socket that nobody listens on.
absl::Status CheckSocketIsFree(const std::string& path) {
  BW_ASSIGN_OR_RETURN(const sockaddr_un address, SocketAddress(path));
  struct stat file{};
  if (lstat(path.c_str(), &file) != 0) return absl::OkStatus();
  if (!S_ISSOCK(file.st_mode)) {
    return absl::FailedPreconditionError(absl::StrCat(
        Quoted(path), " exists and is not a socket; remove it, or choose another path"));
  }
  BW_ASSIGN_OR_RETURN(const Descriptor probe, OpenUnixSocket());
  const int error = ConnectSocket(probe, address);
  if (error == ECONNREFUSED || error == ENOENT) return absl::OkStatus();
  if (error == EACCES) return CannotListen(path, error);
  return absl::UnavailableError(absl::StrCat("another server is listening on ", Quoted(path),
                                             "; stop it, or choose another path"));
}

// Servers that start together take turns, or each could find the other's socket stale. Any user can
// lock a directory, so this doesn't insist.
absl::StatusOr<Descriptor> LockDirectory(const std::filesystem::path& path) {
  absl::StatusOr<Descriptor> directory = Descriptor::Open(
      "a directory", [&] { return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
  const absl::Time deadline = absl::Now() + kLongestLockWait;
  while (directory.ok() && flock(directory->number(), LOCK_EX | LOCK_NB) != 0 &&
         errno == EWOULDBLOCK && absl::Now() < deadline) {
    absl::SleepFor(kRetryInterval);
  }
  return directory;
}

}  // namespace

absl::Status CheckListenAddress(const std::string& address, bool may_be_public) {
  // gRPC would unlink a live socket and take over its path.
  if (absl::StartsWith(address, kUnixScheme))
    return CheckSocketIsFree(address.substr(kUnixScheme.size()));
  if (absl::StartsWith(address, kLocalScheme)) {
    return absl::InvalidArgumentError(absl::StrCat("--listen is for gRPC; to serve ",
                                                   Quoted(address), ", give its path to --socket"));
  }
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot listen on ", Quoted(address), "; give HOST:PORT or unix:PATH"));
  }
  if (may_be_public || StaysOnMachine(address)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("anyone who can reach ", Quoted(address),
                   " could use the server or read its traffic; give --tls-cert and --tls-key, with "
                   "--token-file or "
                   "--tls-client-ca, or listen on 127.0.0.1, or accept that with --insecure"));
}

std::string WithPort(const std::string& address, int port) {
  if (absl::StartsWith(address, kUnixScheme)) return address;
  return absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
}

absl::StatusOr<std::unique_ptr<SocketFile>> SocketFile::Listen(const std::string& path) {
  BW_ASSIGN_OR_RETURN(const sockaddr_un address, SocketAddress(path));
  // The process may change its directory before Close.
  std::error_code error;
  std::filesystem::path absolute = std::filesystem::absolute(path, error);
  if (error) return CannotListen(path, error.value());
  const absl::StatusOr<Descriptor> lock = LockDirectory(absolute.parent_path());
  BW_RETURN_IF_ERROR(CheckSocketIsFree(path));
  BW_ASSIGN_OR_RETURN(Descriptor socket, OpenUnixSocket());
  unlink(path.c_str());
  struct stat file{};
  // The file takes the socket's mode, so it is never open to others.
  if (fchmod(socket.number(), S_IRUSR | S_IWUSR) != 0 ||
      bind(socket.number(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      listen(socket.number(), SOMAXCONN) != 0 || lstat(path.c_str(), &file) != 0) {
    return CannotListen(path, errno);
  }
  return std::unique_ptr<SocketFile>(
      new SocketFile(std::move(socket), std::move(absolute), file.st_ino));
}

std::optional<Descriptor> SocketFile::Accept() {
  while (true) {
    pollfd watched{socket_.number(), POLLIN};
    if (poll(&watched, 1, -1) <= 0) continue;
    if ((watched.revents & POLLHUP) != 0) return std::nullopt;
    absl::StatusOr<Descriptor> connection = Descriptor::Open("a connection", [&] {
      return accept4(socket_.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    });
    if (connection.ok()) return *std::move(connection);
    // Out of descriptors, most likely. The client waits until a call has ended.
    absl::SleepFor(kRetryInterval);
  }
}

void SocketFile::Close() {
  struct stat file{};
  if (lstat(path_.c_str(), &file) == 0 && file.st_ino == inode_) unlink(path_.c_str());
  shutdown(socket_.number(), SHUT_RDWR);
}

}  // namespace batchwire
