// The C++ client.
//
//   auto batches = Client("127.0.0.1:50051").Batches(
//       [&](SampleWriter& writer) {
//         for (const auto& tokens : documents)
//           BW_RETURN_IF_ERROR(writer.Send(Sample().Add({"tokens"}, tokens)));
//         return absl::OkStatus();
//       },
//       {.strategy = {Pad{.mask = "mask"}}, .batch_size = 64});
#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "client/cpp/client_options.h"
#include "client/cpp/collate.h"
#include "client/cpp/session.h"

namespace batchwire {

// Sends every sample, on a thread of its own. If it returns an error, the stream delivers the
// samples sent so far, and then that error.
using Feed = std::function<absl::Status(SampleWriter&)>;

// The batches of one round trip. Destroying it cancels the call, and waits for the feed to return.
class BatchStream {
 public:
  BatchStream(Link::Pointer link, Feed feed);
  ~BatchStream() { link_->Cancel(); }

  // The next batch, or nothing after the last. Batches come before any error.
  absl::StatusOr<std::optional<Batch>> Next(const Timeout& timeout = {});

  std::vector<InvalidSample> skipped() const { return link_->skipped(); }
  // Complete once Next has returned the end.
  Summary summary() const { return link_->progress().summary; }

 private:
  Link::Pointer link_;
  absl::Status feed_status_;
  std::jthread feeder_;
};

// Connects anew for each call, so it is cheap to make, copy and share between threads.
class Client {
 public:
  // "host:port", "dns:///name:port", "unix:PATH" or "local:PATH".
  explicit Client(std::string address, ClientOptions options = {});
  // Client(EmbeddedServer()), with server/embedded.h, needs no server.
  explicit Client(Connector connect, std::optional<absl::Duration> reconnect = absl::ZeroDuration())
      : reconnect_(reconnect), connect_(std::move(connect)) {}

  // Batches are uploaded to `device` ahead of their use.
  absl::StatusOr<std::unique_ptr<BatchStream>> Batches(Feed feed, const Spec& spec,
                                                       const std::string& device = "cpu") const;
  // The same, for a caller that has a thread of its own to send from.
  absl::StatusOr<Link::Pointer> StartRoundTrip(const Spec& spec, const std::string& device) const;

  // Creates the session, or joins it if it exists with the same spec.
  absl::StatusOr<SessionHandle> OpenSession(const std::string& name, const Spec& spec,
                                            const Timeout& timeout = {}) const;
  // The same, to go on from what Consumer::State returned, or with an empty one from the start. It
  // replaces a session of that name whose ranks have all gone. Producers must be replayable.
  absl::StatusOr<SessionHandle> ResumeSession(const std::string& name, const Spec& spec,
                                              const v1::Checkpoint& state,
                                              const Timeout& timeout = {}) const;
  // Waits until someone has created it. With a `generation`, it is that one or NotFound.
  absl::StatusOr<SessionHandle> JoinSession(const std::string& name, const Timeout& timeout = {},
                                            uint64_t generation = 0) const;

  absl::StatusOr<v1::ListSessionsResponse> Sessions(const Timeout& timeout = {}) const;
  // The server's built-in strategies, such as "pad", and then the names that Plugin may use there.
  absl::StatusOr<std::vector<std::string>> Strategies(const Timeout& timeout = {}) const;

 private:
  absl::StatusOr<SessionHandle> Create(v1::CreateSessionRequest request, const Spec& spec,
                                       const Timeout& timeout) const;

  // Asks whichever replica has the session, and returns what reaches that one from then on.
  template <typename Response>
  absl::StatusOr<Connector> AskOwner(Method method, const google::protobuf::MessageLite& request,
                                     Response& response, const Timeout& timeout) const;

  std::optional<absl::Duration> reconnect_;
  Connector connect_;
  // Unset if its calls can't go to another address.
  std::optional<ClientOptions> options_;
};

}  // namespace batchwire
