#pragma once

#include <atomic>
#include <thread>

#include "batchwire/v1/service.pb.h"
#include "core/wire/method.h"
#include "core/wire/stream.h"
#include "server/batch_sender.h"
#include "server/joining.h"
#include "server/sample_receiver.h"

namespace batchwire {

class Service;

// The server's side of one streaming call, over any transport. Produce has a receiver, Consume has
// a sender, and Collate has both, and a session of its own.
class Call {
 public:
  Call(Service& service, Method method, Stream& stream, std::string identity);

  // Returns how the call ended, when the stream is over.
  absl::Status Run();
  // Empty for a round trip.
  const std::string& session_name() const { return session_name_; }
  // Has the call end with `status`, before it has begun.
  void Refuse(absl::Status status) { EndInput(std::move(status), absl::Now()); }
  // Has it end with Unavailable: at once if its client can connect again, and otherwise after the
  // batches of what the session has accepted. For any thread.
  void Shutdown();

 private:
  // Each of these returns whether anything happened.
  bool Send();
  bool Receive(absl::Time now);
  bool ContinueJoining(absl::Time now);
  // Gives up on a client that has kept the call waiting for the grace time.
  bool CheckPatience(absl::Time now);

  absl::Status CheckSize(size_t bytes);
  absl::Status Handle(Frame frame, absl::Time now);
  absl::Status HandleCollate(Frame frame, absl::Time now);
  absl::Status HandleProduce(Frame frame, absl::Time now);
  absl::Status HandleConsume(const Frame& frame, absl::Time now);
  absl::Status OpenRoundTrip(const v1::CollateRequest& request, absl::Time now);
  absl::Status BeginJoining(const v1::Join& join);
  void HandleEnd(const absl::Status& status, absl::Time now);
  // Reads no more. An error fails the session too.
  void EndInput(absl::Status status, absl::Time now);

  // Leaves the session as a lost connection would, and tells the client to connect again.
  void Withdraw(absl::string_view reason);
  void ObeySignals(absl::Time now);
  bool MayClose();

  void Wake();
  void Wait(absl::Time now);

  Service& service_;
  const Method method_;
  Stream& stream_;
  const std::string identity_;
  const std::thread::id thread_ = std::this_thread::get_id();
  Budget::Account account_;
  std::atomic<bool> shutdown_ = false;
  std::atomic<bool> eviction_ = false;

  std::shared_ptr<SharedSession> shared_;
  std::optional<Joining> joining_;
  std::optional<SampleReceiver> receiver_;
  std::optional<BatchSender> sender_;
  std::optional<Frame> welcome_;
  bool is_resumable_ = false;
  bool follows_recipes_ = false;
  // The client keeps its samples, and can go on with another server.
  bool is_lasting_ = false;
  // How far a Collate client had come in earlier calls.
  Position sent_before_;
  // A Collate client that may not read until it has written everything.
  bool may_deadlock_ = false;

  std::string session_name_;
  std::optional<absl::Status> input_end_;
  std::optional<absl::Status> sent_end_;
  // It finishes if it turns out to have half-closed, and not to have been cut off.
  bool may_have_finished_ = false;
  bool summary_sent_ = false;
  bool has_news_ = false;
  absl::Time waiting_since_ = absl::InfiniteFuture();
};

}  // namespace batchwire
