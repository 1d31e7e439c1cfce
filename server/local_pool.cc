#include "server/local_pool.h"

#include <algorithm>

#include "core/base/far_copy.h"

namespace batchwire {
namespace {

// A few such batches, waiting for their reader, are more than the CPU's caches hold.
constexpr size_t kLeastFarBytes = 4 * kMiB;

}  // namespace

std::optional<uint32_t> LocalPool::Lend(const Rope& buffer, absl::Time now) {
  const size_t size = RopeSize(buffer);
  if (size < Lender::kSmallestLent) return std::nullopt;
  const Lender::Entry* entry = lender_.Reuse(size, absl::ToUnixNanos(now));
  // A new one is an eighth too large, so that batches of varying size share it.
  if (entry == nullptr) entry = Grow(size + size / 8, now);
  if (entry == nullptr) return std::nullopt;
  std::byte* target = entry->segment.View(0, size).data();
  for (const Buffer& piece : buffer) {
    target = size >= kLeastFarBytes ? CopyFar(piece.data(), piece.size(), target)
                                    : std::copy_n(piece.data(), piece.size(), target);
  }
  return entry->id;
}

const Lender::Entry* LocalPool::Grow(size_t capacity, absl::Time now) {
  const size_t total = lender_.bytes() + capacity;
  const Lender::Entry* entry = nullptr;
  if (lender_.num_segments() < kMostSegments && share_.RequestSpare(total, 1) &&
      account_.RequestSpare(total, kFullestBudget)) {
    if (const auto created = Segment::Create(capacity); created.ok()) {
      created->first.KeepFromChildren();
      entry = lender_.Add(created->first, created->second, absl::ToUnixNanos(now));
    }
  }
  Charge();
  return entry;
}

absl::Time LocalPool::RetireIdle(absl::Time now) {
  const size_t before = lender_.bytes();
  lender_.Retire(absl::ToUnixNanos(now - kLongestIdle));
  if (lender_.bytes() < before) Charge();
  return lender_.num_segments() == 0 ? absl::InfiniteFuture()
                                     : absl::FromUnixNanos(lender_.oldest_loan()) + kLongestIdle;
}

void LocalPool::Charge() {
  account_.Update(lender_.bytes());
  share_.Update(lender_.bytes());
}

}  // namespace batchwire
