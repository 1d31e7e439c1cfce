#include "core/wire/pacer.h"

#include <algorithm>

namespace batchwire {
namespace {

// About the most that one call carries.
constexpr double kBytesPerSecond = 2e9;
// Less than any window, so a sender that waits is always owed a credit.
constexpr size_t kCreditStep = Pacer::kNarrowestWindow / 2;
// Round trips are timed for only so many messages at once.
constexpr size_t kMostTimed = 1024;

}  // namespace

bool Pacer::MaySend() const {
  const uint64_t bytes = sent_ - credited_;
  if (!is_started_ || bytes <= kNarrowestWindow) return true;
  const absl::Duration sending_time = absl::Seconds(static_cast<double>(bytes) / kBytesPerSecond);
  return bytes <= window_ && sending_time < shortest_round_trip_.value_or(absl::ZeroDuration());
}

void Pacer::NoteSent(size_t cost, absl::Time now) {
  sent_ += cost;
  if (!is_started_) return;
  if (in_flight_.size() == kMostTimed) in_flight_.pop_front();
  in_flight_.push_back({sent_, now});
}

void Pacer::NoteCredit(uint64_t total, size_t window, absl::Time now) {
  window_ = window;
  is_started_ = true;
  credited_ = std::clamp(total, credited_, sent_);
  for (; !in_flight_.empty() && in_flight_.front().total <= credited_; in_flight_.pop_front()) {
    shortest_round_trip_ = std::min(shortest_round_trip_.value_or(absl::InfiniteDuration()),
                                    now - in_flight_.front().time);
  }
}

std::optional<uint64_t> Pacer::TakeCredit() {
  if (!is_started_ || (reported_ && taken_ < *reported_ + kCreditStep)) return std::nullopt;
  return reported_ = taken_;
}

}  // namespace batchwire
