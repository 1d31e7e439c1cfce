#include "server/session/reunion.h"

#include "absl/strings/str_cat.h"

namespace batchwire {

absl::Status Lost(absl::string_view cause) {
  return absl::DataLossError(absl::StrCat("the server was restarted, and ", cause,
                                          "; restart the job from a checkpoint, with resume"));
}

void Reunion::Report(uint32_t consumer, std::optional<Recollection> recollection) {
  if (!received_[consumer]) ++num_reported_;
  received_[consumer] = {origin_};
  if (!recollection) return;
  has_memories_ = true;
  const std::optional<Roll>& roll = recollection->roll;
  received_[consumer] = {recollection->history.end(), roll && roll->is_complete};
  NoteRetired(recollection->retired);
  if (roll && (!roll_ || roll->version > roll_->version)) roll_ = roll;
  if (recollection->history.end() > history_.end()) history_ = std::move(recollection->history);
}

std::vector<uint32_t> Reunion::Missing() const {
  std::vector<uint32_t> consumers;
  for (uint32_t consumer = 0; consumer < received_.size(); ++consumer) {
    if (!received_[consumer]) consumers.push_back(consumer);
  }
  return consumers;
}

std::pair<Position, uint32_t> Reunion::Laggard() const {
  const auto last =
      std::ranges::min_element(received_, {}, [](const auto& each) { return each->position; });
  return {(*last)->position, last - received_.begin()};
}

std::optional<Roll> Reunion::roll() const {
  std::optional<Roll> roll = roll_;
  if (roll)
    roll->is_complete =
        std::ranges::all_of(received_, [](const auto& each) { return each->is_all; });
  return roll;
}

}  // namespace batchwire
