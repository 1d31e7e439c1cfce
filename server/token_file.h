#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "server/log.h"

namespace batchwire {

// The bearer tokens that a server accepts. Each line of the file is "TOKEN" or "NAME TOKEN", or is
// empty, or starts with #. No error quotes the file. Thread-safe.
class TokenFile {
 public:
  static absl::StatusOr<std::unique_ptr<TokenFile>> Open(std::string path, Log& log);

  // The token's name, as the file is now. While that is unusable, the last good one holds.
  absl::StatusOr<std::string> Identify(absl::string_view token);

 private:
  struct Entry {
    // Comparing digests tells nothing about how much of a guess was right.
    std::string digest;
    std::string name;
  };

  TokenFile(std::string path, Log& log) : path_(std::move(path)), log_(log) {}
  absl::Status Reload() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string path_;
  Log& log_;
  Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::Status last_reload_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace batchwire
