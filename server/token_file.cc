#include "server/token_file.h"

#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/wire/security.h"
#include "server/identity.h"

namespace batchwire {
namespace {

constexpr size_t kShortestToken = 16;

}  // namespace

absl::StatusOr<std::unique_ptr<TokenFile>> TokenFile::Open(std::string path, Log& log) {
  std::unique_ptr<TokenFile> file(new TokenFile(std::move(path), log));
  const MutexLock lock(file->mutex_);
  BW_RETURN_IF_ERROR(file->Reload());
  return file;
}

absl::Status TokenFile::Reload() {
  BW_ASSIGN_OR_RETURN(const std::vector<TokenLine> lines, ReadTokenLines(path_));
  std::vector<Entry> entries;
  for (const auto& [number, name, token] : lines) {
    const std::string place = absl::StrCat("the token in line ", number, " of ", Quoted(path_));
    if (token.size() < kShortestToken) {
      return absl::InvalidArgumentError(
          absl::StrCat(place, " has under ", kShortestToken,
                       " characters; make one with `openssl rand -hex 32`"));
    }
    Entry entry{Sha256(token), name.empty() ? kDefaultIdentity : name};
    const auto same = std::ranges::find(entries, entry.digest, &Entry::digest);
    if (same != entries.end() && same->name != entry.name)
      return absl::InvalidArgumentError(place +
                                        " has another name already; give each name its own");
    entries.push_back(std::move(entry));
  }
  entries_ = std::move(entries);
  return absl::OkStatus();
}

absl::StatusOr<std::string> TokenFile::Identify(absl::string_view token) {
  const MutexLock lock(mutex_);
  const absl::Status status = Reload();
  if (std::exchange(last_reload_, status) != status && !status.ok())
    log_.Write(LogLevel::kError, "keeping_earlier_tokens", {{"error", status.message()}});
  const auto found = std::ranges::find(entries_, Sha256(token), &Entry::digest);
  if (found != entries_.end()) return found->name;
  return absl::UnauthenticatedError(
      "the server does not know this token; use one from its --token-file");
}

}  // namespace batchwire
