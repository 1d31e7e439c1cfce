#include "core/wire/security.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include <fstream>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/limits.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace batchwire {
namespace {

constexpr size_t kLargestSmallFile = 4 * kMiB;
// gRPC refuses headers over 8 KiB.
constexpr size_t kLongestToken = 4 * kKiB;
constexpr absl::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace

bool StaysOnMachine(absl::string_view address) {
  if (absl::StartsWith(address, "unix:")) return true;
  absl::ConsumePrefix(&address, "dns:///");
  const std::string host(address.substr(0, address.rfind(':')));
  in_addr parsed{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &parsed) == 1 &&
          ntohl(parsed.s_addr) >> 24 == IN_LOOPBACKNET);
}

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 4 * kKiB> block{};
  while (text.size() <= kLargestSmallFile && file.read(block.data(), block.size()).gcount() > 0)
    text.append(block.data(), file.gcount());
  if (file.eof() && !file.bad()) return text;
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot read ", Quoted(path), ": ",
      text.size() > kLargestSmallFile ? "it is over 4MiB" : std::system_category().message(errno)));
}

absl::Status CheckTlsFiles(const std::string& cert, const std::string& key, const std::string& ca) {
  if (cert.empty() && ca.empty()) return absl::OkStatus();
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_method()),
                                                                  SSL_CTX_free);
  // OpenSSL would otherwise ask the terminal for a passphrase.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  const auto check = [](const std::string& path, const std::string& content, auto load) {
    if (path.empty()) return absl::OkStatus();
    BW_RETURN_IF_ERROR(ReadSmallFile(path).status());
    if (load(path.c_str())) return absl::OkStatus();
    ERR_clear_error();
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(path), " does not hold ", content, "; give one in PEM format"));
  };
  BW_RETURN_IF_ERROR(check(cert, "a certificate", [&](const char* path) {
    return SSL_CTX_use_certificate_chain_file(context.get(), path) == 1;
  }));
  BW_RETURN_IF_ERROR(check(key, "the unencrypted key of " + Quoted(cert), [&](const char* path) {
    return SSL_CTX_use_PrivateKey_file(context.get(), path, SSL_FILETYPE_PEM) == 1 &&
           SSL_CTX_check_private_key(context.get()) == 1;
  }));
  return check(ca, "an authority's certificate", [&](const char* path) {
    return SSL_CTX_load_verify_locations(context.get(), path, nullptr) == 1;
  });
}

std::string Sha256(absl::string_view text) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

bool IsToken(absl::string_view text) {
  return !text.empty() && text.size() <= kLongestToken &&
         std::ranges::all_of(text, absl::ascii_isgraph);
}

absl::StatusOr<std::vector<TokenLine>> ReadTokenLines(const std::string& path) {
  BW_ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(path));
  std::vector<TokenLine> lines;
  int number = 0;
  const std::string plain =
      absl::StrReplaceAll(absl::StripPrefix(text, kByteOrderMark), {{"\r\n", "\n"}, {"\r", "\n"}});
  for (const absl::string_view line : absl::StrSplit(plain, '\n')) {
    ++number;
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.empty() || words.front().front() == '#') continue;
    if (words.size() > 2 || !IsToken(words.back())) {
      return absl::InvalidArgumentError(absl::StrCat(
          "line ", number, " of ", Quoted(path),
          " is not TOKEN or NAME TOKEN; a token has up to 4,096 ASCII characters and no "
          "spaces, and a comment needs a line of its own"));
    }
    lines.push_back({number, words.size() == 2 ? words.front() : "", words.back()});
  }
  if (!lines.empty()) return lines;
  return absl::InvalidArgumentError(
      absl::StrCat(Quoted(path), " has no token; make one with `openssl rand -hex 32`"));
}

}  // namespace batchwire
