#pragma once

#include <atomic>
#include <utility>

#include "core/tensor/buffer.h"
#include "core/wire/local_descriptor.h"

namespace batchwire {

// A memfd that one process lends to another, as a server does to one call's client. It needs no
// descriptor once it is mapped, and stays mapped while a copy of this or a view is left.
//
// A client may write any of it at any time, so a server keeps nothing there that it relies on.
class Segment {
 public:
  // For the lender. Nobody can change its size, so touching it never faults.
  static absl::StatusOr<std::pair<Segment, Descriptor>> Create(size_t capacity);
  // For the borrower. Refuses a size that Create never gives.
  static absl::StatusOr<Segment> Map(const Descriptor& descriptor);

  size_t capacity() const { return mapping_.size() - Buffer::kAlignment; }
  Buffer View(size_t offset, size_t size) const { return mapping_.Slice(offset, size); }

  // A forked child then lacks the mapping, and must not destroy this or a view.
  void KeepFromChildren() const;

  // The lender marks it as lent, and the borrower as returned. A false mark harms only the
  // borrower.
  void MarkLent() const { is_lent().store(1, std::memory_order_release); }
  void MarkReturned() const { is_lent().store(0, std::memory_order_release); }
  bool IsReturned() const { return is_lent().load(std::memory_order_acquire) == 0; }

  // For the borrower: the first `size` bytes of a segment that was lent. It is returned when the
  // last view is gone, but never after a fork, as the other process may have views too. A process
  // that holds kMostBorrowed gets a copy, so that it can't run out of mappings.
  absl::StatusOr<Buffer> Borrow(size_t size) const;
  static constexpr size_t kMostBorrowed = 1024;

 private:
  class Loan;

  explicit Segment(Buffer mapping) : mapping_(std::move(mapping)) {}
  static absl::StatusOr<Segment> Map(const Descriptor& descriptor, size_t size);

  std::atomic_ref<uint32_t> is_lent() const {
    return std::atomic_ref(*reinterpret_cast<uint32_t*>(mapping_.data() + capacity()));
  }

  Buffer mapping_;
};

}  // namespace batchwire
