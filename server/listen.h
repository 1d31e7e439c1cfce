#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "core/wire/local_descriptor.h"

namespace batchwire {

// Whether a server may listen on `address`, which is HOST:PORT or unix:PATH. Only loopback and
// Unix sockets are allowed unless `may_be_public`, and never a socket that a live server owns.
absl::Status CheckListenAddress(const std::string& address, bool may_be_public);

// `address`, with `port` in place of its own if it has one.
std::string WithPort(const std::string& address, int port);

// A listening Unix socket, and its name in the file system.
class SocketFile {
 public:
  // Only this user may connect. It replaces a socket that nobody listens on, and nothing else.
  static absl::StatusOr<std::unique_ptr<SocketFile>> Listen(const std::string& path);

  // Waits for a connection, whose socket never blocks. Returns nothing after Close.
  std::optional<Descriptor> Accept();
  // Removes the name, unless it has become another file's. Any thread may call it.
  void Close();

 private:
  SocketFile(Descriptor socket, std::filesystem::path path, ino_t inode)
      : socket_(std::move(socket)), path_(std::move(path)), inode_(inode) {}

  const Descriptor socket_;
  const std::filesystem::path path_;
  const ino_t inode_;
};

}  // namespace batchwire
