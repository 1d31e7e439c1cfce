#include "server/delivery.h"

#include <map>

#include "core/base/status_macros.h"
#include "core/execute/cpu.h"
#include "core/execute/gpu.h"
#include "core/execute/upload.h"
#include "core/wire/data_codec.h"
#include "core/wire/recipes.h"

namespace batchwire {
namespace {

// Finds the buffers that a plan's copies read from.
class Sources {
 public:
  explicit Sources(const PlannedBatch& planned) : planned_(planned) {}

  // The piece keeps only its own buffer alive. So a chunk is recycled as soon as it has been sent,
  // while it is still in the CPU's cache, and not when the whole batch has.
  Buffer Share(absl::Span<const std::byte> stretch) {
    if (by_start_.empty()) Index();
    const Buffer& source = *by_start_.lower_bound(stretch.data())->second;
    return source.Slice(stretch.data() - source.data(), stretch.size());
  }

 private:
  void Index() {
    for (const Buffer& buffer : planned_.plan.scratch()) by_start_[buffer.data()] = &buffer;
    for (const ChunkSlice& slice : planned_.samples) {
      for (const Column& column : slice.chunk->columns)
        by_start_[column.buffer.data()] = &column.buffer;
    }
  }

  const PlannedBatch& planned_;
  std::map<const std::byte*, const Buffer*, std::greater<>> by_start_;
};

absl::StatusOr<Frame> WriteOnCpu(PlannedBatch planned, Delivery delivery) {
  Plan& plan = planned.plan;
  v1::ConsumeResponse rest;
  if (delivery == Delivery::kWithRecipes) TakeRecipes(plan, *rest.mutable_recipes());
  Sources sources(planned);
  std::vector<Rope> buffers(plan.targets().size());
  std::vector<std::byte*> destinations(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    Plan::Target& target = plan.targets()[i];
    planned.batch.outputs.push_back(std::move(target.output));
    if (const auto stretches =
            delivery == Delivery::kShared ? std::nullopt : AsStretches(plan, target)) {
      for (const auto stretch : *stretches) buffers[i].push_back(sources.Share(stretch));
      continue;
    }
    BW_ASSIGN_OR_RETURN(buffers[i].emplace_back(), Buffer::Allocate(target.size_bytes));
    destinations[i] = buffers[i].front().data();
  }
  Execute(plan, destinations);
  Frame frame = EncodeBatch(std::move(planned.batch));
  frame.buffers = std::move(buffers);
  frame.header += rest.SerializeAsString();
  return frame;
}

}  // namespace

absl::Status CheckDevice(const std::string& device) { return OpenDevice(device).status(); }

size_t BytesToWrite(const PlannedBatch& planned, const std::string& device, Delivery delivery) {
  const bool is_shared = delivery == Delivery::kShared;
  size_t bytes = planned.overhead_bytes();
  // The staged samples, which are no larger than the outputs, and then what comes back.
  if (OpenDevice(device).value() != nullptr)
    return bytes + (is_shared ? 1 : 2) * planned.plan.size_bytes();
  for (const Plan::Target& target : planned.plan.targets()) {
    if (is_shared || !AsStretches(planned.plan, target)) bytes += target.size_bytes;
  }
  return bytes;
}

absl::StatusOr<Frame> WriteBatch(PlannedBatch planned, const std::string& device,
                                 Delivery delivery) {
  Batch& batch = planned.batch;
  BW_ASSIGN_OR_RETURN(batch.metadata, CopyColumn(batch.metadata));
  Device* gpu = OpenDevice(device).value();
  if (gpu == nullptr) return WriteOnCpu(std::move(planned), delivery);
  BW_ASSIGN_OR_RETURN(batch.outputs, Execute(planned.plan, *gpu));
  if (delivery != Delivery::kShared) {
    BW_ASSIGN_OR_RETURN(batch, Download(batch));
  }
  return EncodeBatch(std::move(batch));
}

}  // namespace batchwire
