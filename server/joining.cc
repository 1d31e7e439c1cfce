#include "server/joining.h"

#include "core/base/status_macros.h"
#include "core/wire/session_codec.h"
#include "server/service.h"

namespace batchwire {

absl::StatusOr<Joining> Joining::Begin(Service& service, const std::string& identity, Method method,
                                       const v1::Join& join, std::function<void()> wake,
                                       std::function<void()> evict) {
  if (!join.required_features().empty()) {
    return absl::UnimplementedError(absl::StrCat(
        "unknown feature ", Quoted(join.required_features(0)), "; upgrade the server"));
  }
  Joining joining;
  if (join.has_recollection()) {
    // Its steps were all in a server's memory at once, or on their way to a consumer.
    const uint64_t most_samples = 2 * kMaxSamples + service.limits().max_memory_bytes / 32;
    BW_ASSIGN_OR_RETURN(joining.recollection_, Decode(join.recollection(), most_samples));
  }
  BW_ASSIGN_OR_RETURN(joining.named_, service.FindOrRecover(identity, join));
  joining.is_producer_ = method == Method::kProduce;
  joining.applicant_ = {.index = join.has_index() ? std::optional(join.index()) : std::nullopt,
                        .replica = join.replica(),
                        .instance = join.instance(),
                        .is_resumable = join.resumable(),
                        .is_replayable = join.replayable(),
                        .wake = std::move(wake),
                        .starts_anew = join.starts_anew(),
                        .is_lasting = join.resumable() && join.has_origin(),
                        .evict = std::move(evict)};
  joining.welcome_.set_boot_id(service.boot_id());
  joining.welcome_.set_generation(joining.named_->id.generation());
  joining.welcome_.set_grace_seconds(absl::ToDoubleSeconds(service.limits().grace));
  return joining;
}

absl::StatusOr<std::optional<Session::Place>> Joining::Seat(Session& session, absl::Time now) {
  if (!is_producer_) {
    if (!session.MayJoinConsumer(applicant_)) return std::nullopt;
    return session.JoinConsumer(applicant_, now, std::move(recollection_));
  }
  is_dismissed_ = recollection_ && session.IsDismissed(applicant_.index.value_or(0));
  if (!session.MayJoinProducer(applicant_, recollection_.has_value()) || is_dismissed_)
    return std::nullopt;
  BW_ASSIGN_OR_RETURN(Session::Place place, session.JoinProducer(applicant_, now, recollection_));
  welcome_.set_chunk_bytes(session.chunk_bytes());
  if (!session.spec().producers && !recollection_) roll_version_ = session.roll_version();
  return place;
}

absl::StatusOr<std::optional<Session::Place>> Joining::TakePlace(absl::Time now) {
  const auto acknowledged =
      recollection_ ? std::optional(recollection_->acknowledged) : std::nullopt;
  BW_ASSIGN_OR_RETURN(std::optional<Session::Place> place,
                      named_->shared.With([&](Session& session) { return Seat(session, now); }));
  if (!place) return place;
  acknowledged_ = acknowledged.value_or(place->position);
  welcome_.set_index(is_producer_ ? place->index : applicant_.index.value_or(0));
  welcome_.set_inherits(place->inherits);
  Encode(place->position, *welcome_.mutable_position());
  if (place->checkpoint && applicant_.is_resumable)
    Encode(History(*std::exchange(place->checkpoint, {})), *welcome_.mutable_history());
  return place;
}

std::optional<Frame> Joining::TakeWelcome() {
  if (roll_version_ > 0 &&
      !named_->shared.With([&](Session& session) { return session.IsRollKnown(roll_version_); }))
    return std::nullopt;
  v1::ProduceResponse to_producer;
  v1::ConsumeResponse to_consumer;
  *(is_producer_ ? to_producer.mutable_welcome() : to_consumer.mutable_welcome()) = welcome_;
  return Frame{is_producer_ ? to_producer.SerializeAsString() : to_consumer.SerializeAsString()};
}

}  // namespace batchwire
