#pragma once

#include "core/wire/frame.h"
#include "core/wire/method.h"
#include "server/registry.h"

namespace batchwire {

class Service;

// A producer's or a consumer's way from its Join to its Welcome. Either step may have to be tried
// again: while an earlier call leaves, or until the ranks know what they would have to remember.
class Joining {
 public:
  // Finds the session, or creates it again. `wake` and `evict` are as in Applicant.
  static absl::StatusOr<Joining> Begin(Service& service, const std::string& identity, Method method,
                                       const v1::Join& join, std::function<void()> wake,
                                       std::function<void()> evict);

  std::shared_ptr<SharedSession> shared() const { return {named_, &named_->shared}; }
  // Once this has returned a place, the caller must leave it.
  absl::StatusOr<std::optional<Session::Place>> TakePlace(absl::Time now);
  // The producer has come back, but has nothing left to do.
  bool is_dismissed() const { return is_dismissed_; }
  // What the consumer had acknowledged when it took its place.
  Position acknowledged() const { return acknowledged_; }
  std::optional<Frame> TakeWelcome();

 private:
  absl::StatusOr<std::optional<Session::Place>> Seat(Session& session, absl::Time now);

  std::shared_ptr<NamedSession> named_;
  bool is_producer_ = false;
  Applicant applicant_;
  std::optional<Recollection> recollection_;
  v1::Welcome welcome_;
  Position acknowledged_;
  // Of the first roll that has this producer.
  uint64_t roll_version_ = 0;
  bool is_dismissed_ = false;
};

}  // namespace batchwire
