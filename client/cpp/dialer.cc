#include "client/cpp/dialer.h"

#include "absl/strings/str_cat.h"
#include "core/wire/session_codec.h"

namespace batchwire {
namespace {

constexpr absl::Duration kShortestPause = absl::Milliseconds(10);
constexpr absl::Duration kLongestPause = absl::Seconds(1);

// So that the clients of a server that comes back don't all call at once.
absl::Duration Jittered(absl::Duration pause) {
  return pause / 2 + pause / 2 * static_cast<int>(RandomId() % 1000) / 1000;
}

}  // namespace

Dialer::Dialer(Connector connect, v1::CollateRequest opening,
               std::optional<absl::Duration> patience)
    : connect_(std::move(connect)),
      method_(Method::kCollate),
      opening_(std::move(opening)),
      patience_(patience) {
  if (is_lasting()) std::get<v1::CollateRequest>(opening_).mutable_restart();
}

Dialer::Dialer(Connector connect, Method method, v1::Join join,
               std::optional<absl::Duration> patience, absl::Duration grace)
    : connect_(std::move(connect)),
      method_(method),
      opening_(std::move(join)),
      patience_(patience),
      grace_(grace) {
  if (!is_lasting()) std::get<v1::Join>(opening_).clear_origin();
}

Frame Dialer::Opening(const std::optional<Recollection>& recollection) const {
  if (const auto* join = std::get_if<v1::Join>(&opening_)) {
    // A ConsumeRequest has the same bytes.
    v1::ProduceRequest request;
    *request.mutable_join() = *join;
    if (recollection) Encode(*recollection, *request.mutable_join()->mutable_recollection());
    return {request.SerializeAsString()};
  }
  v1::CollateRequest request = std::get<v1::CollateRequest>(opening_);
  if (recollection) {
    const History& history = recollection->history;
    Encode(history.At(history.end()), *request.mutable_restart()->mutable_resume());
    Encode(recollection->sent, *request.mutable_restart()->mutable_sent());
  }
  return {request.SerializeAsString()};
}

bool Dialer::NoteWelcome(const v1::Welcome& welcome) {
  grace_ = absl::Seconds(welcome.grace_seconds());
  lost_since_ = absl::InfiniteFuture();
  auto* join = std::get_if<v1::Join>(&opening_);
  if (join == nullptr || !is_lasting()) return true;
  join->set_index(welcome.index());
  const bool is_new = join->origin().boot_id() != welcome.boot_id();
  join->mutable_origin()->set_boot_id(welcome.boot_id());
  return is_new;
}

absl::StatusOr<absl::Time> Dialer::NextTry(const absl::Status& end, absl::Time now) {
  const bool is_dialing = lost_since_ != absl::InfiniteFuture();
  // The calls that were lost may hold the server's streams or memory for a while yet.
  const bool may_pass = absl::IsUnavailable(end) || (is_dialing && absl::IsResourceExhausted(end));
  if (!is_lasting() || !grace_ || !may_pass) return end;
  lost_since_ = std::min(lost_since_, now);
  pause_ = is_dialing ? std::min(2 * pause_, kLongestPause) : kShortestPause;
  const absl::Duration patience = patience_.value_or(*grace_);
  if (now < lost_since_ + patience) return std::min(now + Jittered(pause_), lost_since_ + patience);
  return absl::Status(end.code(),
                      absl::StrCat("connecting again for ", absl::FormatDuration(patience),
                                   " failed: ", end.message()));
}

}  // namespace batchwire
