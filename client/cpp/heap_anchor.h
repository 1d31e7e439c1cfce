#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <map>
#include <memory>
#include <vector>

#include "core/base/limits.h"
#include "core/base/mutex.h"

namespace batchwire {

// gRPC reads into blocks from malloc. When a burst of them is freed, glibc gives the top of that
// heap back to the system, and the next burst pays for fresh pages. Holding the highest block of
// each heap prevents that, and leaves the process's allocator as it is. Thread-safe.
class HeapAnchor {
 public:
  // One serves all calls, for as long as any lasts. With one each, their blocks would fill the
  // heaps, and then every new one.
  static std::shared_ptr<HeapAnchor> Share() {
    static auto& mutex = *new Mutex;
    static auto& current = *new std::weak_ptr<HeapAnchor>;
    const MutexLock lock(mutex);
    std::shared_ptr<HeapAnchor> anchor = current.lock();
    if (anchor == nullptr) current = anchor = std::make_shared<HeapAnchor>();
    return anchor;
  }

  void Note(const grpc::ByteBuffer& message) {
    std::vector<grpc::Slice> blocks;
    if (message.Length() < kLeastTrimmed || !message.Dump(&blocks).ok()) return;
    const MutexLock lock(mutex_);
    for (grpc::Slice& block : blocks) {
      // A small one lies inside its handle.
      if (block.size() < kKiB) continue;
      grpc::Slice& highest = by_heap_[reinterpret_cast<uintptr_t>(block.begin()) / kHeapBytes];
      if (highest.size() == 0 || std::greater()(block.begin(), highest.begin()))
        highest = std::move(block);
    }
  }

 private:
  static constexpr size_t kLeastTrimmed = 128 * kKiB;
  static constexpr size_t kHeapBytes = 64 * kMiB;

  Mutex mutex_;
  std::map<uintptr_t, grpc::Slice> by_heap_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace batchwire
