#include "core/wire/local_segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/wire/local_socket.h"

namespace batchwire {
namespace {

std::atomic<size_t> num_borrowed = 0;

// Unlike ProcessMark, it changes in the parent too.
uint64_t NumForks() {
  static std::atomic<uint64_t> forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork([] { ++forks; }, nullptr, nullptr);
  return forks;
}

absl::Status Refused(size_t size) {
  const std::string reason = std::system_category().message(errno);
  return absl::ResourceExhaustedError(absl::StrCat(
      "cannot map ", size, " bytes of shared memory: ", reason, "; hold fewer or smaller batches"));
}

}  // namespace

class Segment::Loan {
 public:
  explicit Loan(Segment segment) : segment_(std::move(segment)) { ++num_borrowed; }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    --num_borrowed;
    if (forks_ == NumForks()) segment_.MarkReturned();
  }

 private:
  const Segment segment_;
  const uint64_t forks_ = NumForks();
};

absl::StatusOr<std::pair<Segment, Descriptor>> Segment::Create(size_t capacity) {
  constexpr size_t kStep = Buffer::kAlignment;
  const size_t size = (capacity + kStep - 1) / kStep * kStep + kStep;
  BW_ASSIGN_OR_RETURN(Descriptor descriptor, Descriptor::Open("shared memory", [] {
                        return memfd_create("batchwire", MFD_CLOEXEC | MFD_ALLOW_SEALING);
                      }));
  if (ftruncate(descriptor.number(), static_cast<off_t>(size)) != 0 ||
      fcntl(descriptor.number(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return Refused(size);
  }
  BW_ASSIGN_OR_RETURN(Segment segment, Map(descriptor, size));
  return std::pair(std::move(segment), std::move(descriptor));
}

void Segment::KeepFromChildren() const { madvise(mapping_.data(), mapping_.size(), MADV_DONTFORK); }

absl::StatusOr<Segment> Segment::Map(const Descriptor& descriptor) {
  const off_t size = lseek(descriptor.number(), 0, SEEK_END);
  // Otherwise its mark would be misaligned, or lie outside it.
  if (size <= 0 || size % Buffer::kAlignment != 0) return NotLocalProtocol();
  return Map(descriptor, size);
}

absl::StatusOr<Segment> Segment::Map(const Descriptor& descriptor, size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor.number(), 0);
  if (data == MAP_FAILED) return Refused(size);
  const std::shared_ptr<void> owner(data, [size](void* mapped) { munmap(mapped, size); });
  return Segment(Buffer(owner, static_cast<std::byte*>(data), size));
}

absl::StatusOr<Buffer> Segment::Borrow(size_t size) const {
  Buffer view(std::make_shared<Loan>(*this), mapping_.data(), size);
  if (num_borrowed <= kMostBorrowed) return view;
  BW_ASSIGN_OR_RETURN(Buffer copy, Buffer::Allocate(size));
  std::memcpy(copy.data(), view.data(), size);
  return copy;
}

}  // namespace batchwire
