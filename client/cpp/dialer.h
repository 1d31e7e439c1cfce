#pragma once

#include <optional>
#include <variant>

#include "absl/time/time.h"
#include "batchwire/v1/service.pb.h"
#include "core/progress/history.h"
#include "core/wire/connector.h"

namespace batchwire {

// Opens a streaming call, and opens it again when its connection is lost. Not thread-safe.
class Dialer {
 public:
  // `patience` is as ClientOptions::reconnect. A round trip has none until its first welcome, so
  // that a wrong address is an error at once.
  Dialer(Connector connect, v1::CollateRequest opening, std::optional<absl::Duration> patience);
  // It connects again if `join` has an origin. `grace` is the server's.
  Dialer(Connector connect, Method method, v1::Join join, std::optional<absl::Duration> patience,
         absl::Duration grace);

  Method method() const { return method_; }
  // Whether it ever connects again.
  bool is_lasting() const { return patience_ != absl::ZeroDuration(); }

  absl::StatusOr<std::unique_ptr<Stream>> Dial() const { return connect_(method_); }
  // The call's first message. There is a recollection once it has been welcomed.
  Frame Opening(const std::optional<Recollection>& recollection) const;
  // Returns whether the session that it joined knows nothing of this client's earlier calls.
  bool NoteWelcome(const v1::Welcome& welcome);
  // For a call that has ended with the error `end`: when to dial again, or why not to.
  absl::StatusOr<absl::Time> NextTry(const absl::Status& end, absl::Time now);

 private:
  Connector connect_;
  Method method_;
  std::variant<v1::CollateRequest, v1::Join> opening_;
  std::optional<absl::Duration> patience_;
  // Unset until the server has been reached.
  std::optional<absl::Duration> grace_;
  absl::Time lost_since_ = absl::InfiniteFuture();
  absl::Duration pause_;
};

}  // namespace batchwire
