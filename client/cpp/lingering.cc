#include "client/cpp/lingering.h"

#include <list>

namespace batchwire {
namespace {

// Each has a thread and a connection, here and in the server.
constexpr size_t kMostLingering = 256;

}  // namespace

void Linger(Link::Pointer link) {
  static std::mutex mutex;
  // It is made after gRPC has started, and so its links end before gRPC does.
  static std::list<Link::Pointer> links;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

  // These are destroyed without the lock, as that waits for their threads.
  std::list<Link::Pointer> ended;
  const std::scoped_lock lock(mutex);
  links.push_back(std::move(link));
  for (auto next = links.begin(); next != links.end();) {
    const auto each = next++;
    if (links.size() > kMostLingering || !(*each)->CheckProcess().ok() ||
        (*each)->Has(Link::Event::kEnd))
      ended.splice(ended.end(), links, each);
  }
}

}  // namespace batchwire
