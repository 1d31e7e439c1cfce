#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <map>
#include <vector>

#include "core/base/limits.h"

namespace batchwire {

// gRPC reads into blocks from malloc. When a burst of them is freed, glibc gives the top of that
// heap back to the system, and the next burst pays for fresh pages. Holding the highest block of
// each heap prevents that for as long as a call lasts, and leaves the process's allocator as it is.
class HeapAnchor {
 public:
  void Note(const grpc::ByteBuffer& message) {
    std::vector<grpc::Slice> blocks;
    if (message.Length() < kLeastTrimmed || !message.Dump(&blocks).ok()) return;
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

  std::map<uintptr_t, grpc::Slice> by_heap_;
};

}  // namespace batchwire
