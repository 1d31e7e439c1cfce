#include "client/cpp/unreleased.h"

namespace batchwire {
namespace {

Position EndOf(const Request& message) {
  return {message.first.epoch, message.first.index + message.num_samples};
}

}  // namespace

void Unreleased::Keep(const Request& message) {
  if (message.kind == Request::Kind::kPassing) return;
  const Frame& frame = message.frame;
  Request copy{{frame.header, ShareColumn(frame.metadata), frame.buffers},
               message.kind,
               message.first,
               message.num_samples};
  if (message.kind == Request::Kind::kSamples) {
    samples_.push_back({message.first, std::move(copy)});
  } else {
    markers_.push_back(std::move(copy));
  }
}

void Unreleased::Forget(const Release& release) {
  for (const Position first : release.chunks) {
    const auto slot = std::ranges::lower_bound(samples_, first, {}, &Slot::first);
    if (slot != samples_.end() && slot->first == first) slot->message.reset();
  }
  while (!samples_.empty() &&
         (!samples_.front().message || EndOf(*samples_.front().message) <= release.before))
    samples_.pop_front();
  // Until its epoch has retired, only the marker can tell a server how many samples that had.
  while (!markers_.empty() && markers_.front().kind == Request::Kind::kEpochEnd &&
         markers_.front().first.epoch < release.retired.epoch)
    markers_.pop_front();
}

std::deque<Request> Unreleased::TakeFrom(Position position) {
  std::deque<Request> taken;
  const auto take_markers = [&](Position from) {
    for (; !markers_.empty() && markers_.back().first >= from; markers_.pop_back())
      taken.push_front(std::move(markers_.back()));
  };
  // A session that has the end answers it again.
  if (!markers_.empty() && markers_.back().kind == Request::Kind::kFinish) {
    taken.push_front(std::move(markers_.back()));
    markers_.pop_back();
  }
  for (; !samples_.empty(); samples_.pop_back()) {
    std::optional<Request>& message = samples_.back().message;
    if (!message) continue;
    if (EndOf(*message) <= position) break;
    take_markers(EndOf(*message));
    taken.push_front(*std::move(message));
  }
  take_markers(position);
  return taken;
}

}  // namespace batchwire
