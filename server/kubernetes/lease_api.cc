#include "server/kubernetes/lease_api.h"

#include <curl/curl.h>

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/wire/security.h"

namespace batchwire {
namespace {

using Json = nlohmann::json;

constexpr long kRequestSeconds = 5;
constexpr const char* kGroupLabel = "batchwire-group";

absl::Status ApiFailure(absl::string_view cause) {
  return absl::UnavailableError(absl::StrCat(
      "the Kubernetes API, which knows where each session is, failed: ", Abridged(cause, 500)));
}

absl::StatusOr<std::string> ReadWord(const std::string& path) {
  BW_ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(path));
  return std::string(absl::StripAsciiWhitespace(text));
}

size_t Append(const char* bytes, size_t /*size*/, size_t count, void* text) {
  static_cast<std::string*>(text)->append(bytes, count);
  return count;
}

// Returns `read(json)`.
template <typename Read>
auto Parse(const std::string& text, Read read) -> absl::StatusOr<decltype(read(Json()))> {
  try {
    return read(Json::parse(text));
  } catch (const Json::exception& error) {
    return ApiFailure(error.what());
  }
}

KubernetesLease ReadLease(const Json& object) {
  const Json& metadata = object.at("metadata");
  return {metadata.at("name"), object.at("spec").value("holderIdentity", ""),
          metadata.at("resourceVersion")};
}

}  // namespace

absl::StatusOr<LeaseApi> LeaseApi::Create(const std::string& account, const std::string& group) {
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread has started.
  const char* host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* port = std::getenv("KUBERNETES_SERVICE_PORT");
  // NOLINTEND(concurrency-mt-unsafe)
  if (host == nullptr || port == nullptr) {
    return absl::InvalidArgumentError(
        "--group is for pods, which have KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT; "
        "leave it out");
  }
  BW_ASSIGN_OR_RETURN(const std::string space, ReadWord(account + "/namespace"));
  curl_global_init(CURL_GLOBAL_DEFAULT);
  LeaseApi api;
  api.account_ = account;
  api.group_ = group;
  api.url_ = absl::StrCat(
      "https://", std::string_view(host).contains(':') ? absl::StrCat("[", host, "]") : host, ":",
      port, "/apis/coordination.k8s.io/v1/namespaces/", space, "/leases");
  return api;
}

absl::StatusOr<std::string> LeaseApi::Request(const char* verb, const std::string& suffix,
                                              const std::string& body) const {
  // The kubelet replaces the token from time to time.
  const absl::StatusOr<std::string> token = ReadWord(account_ + "/token");
  if (!token.ok()) return ApiFailure(token.status().message());
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> call(curl_easy_init(),
                                                                 curl_easy_cleanup);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  std::string answer;
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(call.get(), option, value);
  };
  set(CURLOPT_URL, (url_ + suffix).c_str());
  set(CURLOPT_CUSTOMREQUEST, verb);
  if (!body.empty()) set(CURLOPT_POSTFIELDS, body.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  set(CURLOPT_XOAUTH2_BEARER, token->c_str());
  set(CURLOPT_CAINFO, (account_ + "/ca.crt").c_str());
  set(CURLOPT_NOPROXY, "*");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT, kRequestSeconds);
  set(CURLOPT_WRITEFUNCTION, Append);
  set(CURLOPT_WRITEDATA, &answer);
  if (const CURLcode code = curl_easy_perform(call.get()); code != CURLE_OK)
    return ApiFailure(curl_easy_strerror(code));
  long status = 0;
  curl_easy_getinfo(call.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 == 2) return answer;
  if (status == 404) return absl::NotFoundError("there is no such Lease");
  if (status == 409) return absl::AbortedError("another replica wrote the Lease first");
  BW_ASSIGN_OR_RETURN(const std::string message,
                      Parse(answer, [](const Json& error) { return error.value("message", ""); }));
  return ApiFailure(absl::StrCat(status, " ", message));
}

absl::StatusOr<KubernetesLease> LeaseApi::Get(const std::string& name) const {
  BW_ASSIGN_OR_RETURN(const std::string answer, Request("GET", "/" + name));
  return Parse(answer, ReadLease);
}

absl::StatusOr<std::vector<KubernetesLease>> LeaseApi::List() const {
  BW_ASSIGN_OR_RETURN(const std::string answer,
                      Request("GET", absl::StrCat("?labelSelector=", kGroupLabel, "%3D", group_)));
  return Parse(answer, [](const Json& list) {
    std::vector<KubernetesLease> leases;
    for (const Json& item : list.at("items")) leases.push_back(ReadLease(item));
    return leases;
  });
}

absl::Status LeaseApi::Write(const KubernetesLease& lease) const {
  // Without a new time, the version would stay the same.
  const std::string now =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone());
  const Json object = {{"metadata",
                        {{"name", lease.name},
                         {"resourceVersion", lease.version},
                         {"labels", {{kGroupLabel, group_}}}}},
                       {"spec", {{"holderIdentity", lease.holder}, {"renewTime", now}}}};
  return (lease.version.empty() ? Request("POST", "", object.dump())
                                : Request("PUT", "/" + lease.name, object.dump()))
      .status();
}

absl::Status LeaseApi::Delete(const KubernetesLease& lease) const {
  const Json options = {{"preconditions", {{"resourceVersion", lease.version}}}};
  return Request("DELETE", "/" + lease.name, options.dump()).status();
}

}  // namespace batchwire
