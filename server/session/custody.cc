#include "server/session/custody.h"

namespace batchwire {
namespace {

// A message for each small chunk would cost more than keeping it a little longer.
constexpr size_t kReleasedTogether = kMiB / 2;

}  // namespace

Ticket Custody::Issue(uint32_t producer, Position first, size_t bytes) {
  accounts_[producer].held.insert(first);
  return {this, [=, this](const void*) { Redeem(producer, first, bytes); }};
}

bool Custody::Holds(uint32_t producer) const {
  const auto found = accounts_.find(producer);
  return found != accounts_.end() && !found->second.held.empty();
}

void Custody::Redeem(uint32_t producer, Position first, size_t bytes) {
  Account& account = accounts_.at(producer);
  account.held.erase(account.held.find(first));
  if (account.is_watched) {
    if (!account.held.empty() && *account.held.begin() < first) account.released.push_back(first);
    account.released_bytes += bytes;
    if (account.released_bytes >= kReleasedTogether) MakeDue(producer, account);
  }
  Settle(producer, account);
}

void Custody::Settle(uint32_t producer, Account& account) {
  if (!account.held.empty()) return;
  if (account.end) spent_[producer] = *std::exchange(account.end, std::nullopt);
  if (!account.is_watched) accounts_.erase(producer);
}

void Custody::MakeDue(uint32_t producer, Account& account) {
  if (!std::exchange(account.is_due, true)) newly_due_.push_back(producer);
}

void Custody::Watch(uint32_t producer, bool is_watched) {
  Account& account = accounts_[producer];
  account.is_watched = is_watched;
  Settle(producer, account);
}

void Custody::Urge() {
  for (auto& [producer, account] : accounts_) {
    if (account.is_watched) MakeDue(producer, account);
  }
}

std::optional<Release> Custody::TakeRelease(uint32_t producer, Position next) {
  const auto found = accounts_.find(producer);
  if (found == accounts_.end() || !std::exchange(found->second.is_due, false)) return std::nullopt;
  Account& account = found->second;
  account.released_bytes = 0;
  Release release{account.held.empty() ? next : *account.held.begin(),
                  std::exchange(account.released, {})};
  std::erase_if(release.chunks, [&](Position first) { return first < release.before; });
  return release;
}

void Custody::Finish(uint32_t producer, Position end) {
  Account& account = accounts_[producer];
  account.end = end;
  Settle(producer, account);
}

}  // namespace batchwire
