#include "server/session/replay.h"

#include <numeric>

#include "absl/strings/str_cat.h"
#include "server/session/reunion.h"

namespace batchwire {

StepRecord Describe(const Draft& draft, Position position, SampleIds ids, const Limits& limits) {
  StepRecord record{.position = position, .ids = std::move(ids)};
  const auto note_bucket = [&](const Item& item) {
    if (limits.has_static_shapes() && !item.is_alone)
      record.bucket = std::max(record.bucket, item.length);
  };
  for (const Items& batch : draft.batches) {
    if (draft.batches.size() > 1) record.batch_sizes.push_back(batch.size());
    if (!batch.empty()) note_bucket(batch.front());
  }
  if (draft.filler) {
    record.filler = {draft.filler->held->producer, draft.filler->sequence(), 1};
    note_bucket(*draft.filler);
  }
  return record;
}

std::vector<uint32_t> AwaitedFor(const StepRecord& record, const Intake& intake) {
  std::set<uint32_t> producers;
  const auto check = [&](const SampleRange& range) {
    if (intake.Expects(range.producer, {record.position.epoch, SpanOf(range).end - 1}))
      producers.insert(range.producer);
  };
  std::ranges::for_each(record.ids.ranges(), check);
  if (record.filler) check(*record.filler);
  return {producers.begin(), producers.end()};
}

absl::StatusOr<Draft> Redraft(const StepRecord& record, const Spec& spec, Intake& intake) {
  const auto [epoch, step] = record.position;
  std::vector<uint32_t> sizes = record.batch_sizes;
  if (sizes.empty()) sizes.push_back(record.ids.size());
  if (sizes.size() != spec.world_size ||
      std::accumulate(sizes.begin(), sizes.end(), size_t{0}) != record.ids.size() ||
      (!record.filler && std::ranges::count(sizes, 0) > 0) ||
      std::cmp_greater(record.bucket, kMaxTensorBytes))
    return Lost(absl::StrCat("a rank's record of step ", step, " does not suit the spec"));

  std::optional<Items> filler =
      intake.Pick(epoch, record.filler ? SampleIds(*record.filler) : SampleIds(), true);
  std::optional<Items> items = intake.Pick(epoch, record.ids, false);
  if (!filler || !items)
    return Lost(absl::StrCat("the producers no longer have all the samples of step ", step,
                             " of epoch ", epoch));
  for (Items* some : {&*filler, &*items}) {
    for (Item& item : *some) item.length = std::max(item.length, record.bucket);
  }
  Draft draft;
  if (record.filler) draft.filler = filler->front();
  auto next = items->begin();
  for (const uint32_t size : sizes) {
    draft.batches.emplace_back(next, next + size);
    next += size;
  }
  return draft;
}

}  // namespace batchwire
