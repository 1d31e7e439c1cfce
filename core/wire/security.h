// What servers and clients share in protecting a connection. No error quotes a file's contents.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace batchwire {

// Whether only this machine could see the traffic to HOST:PORT, dns:///HOST:PORT or unix:PATH.
bool StaysOnMachine(absl::string_view address);

absl::StatusOr<std::string> ReadSmallFile(const std::string& path);

// Whether these PEM files hold a certificate, its key, and authorities. Empty paths are passed
// over.
absl::Status CheckTlsFiles(const std::string& cert, const std::string& key, const std::string& ca);

// Whether it can be sent in a header.
bool IsToken(absl::string_view text);

struct TokenLine {
  int number = 0;
  // Empty if the line has none.
  std::string name;
  std::string token;
};

// At least one. A line is "TOKEN" or "NAME TOKEN", unless it is empty or starts with #.
absl::StatusOr<std::vector<TokenLine>> ReadTokenLines(const std::string& path);

// 32 bytes.
std::string Sha256(absl::string_view text);

}  // namespace batchwire
