#include "core/execute/gpu.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "core/device/device.h"
#include "core/execute/cpu.h"
#include "core/execute/lower.h"
#include "core/execute/self_check.h"

namespace batchwire {
namespace {

std::optional<int> GpuIndex(absl::string_view name) {
  if (name == "cuda") return 0;
  int index = 0;
  const bool is_valid = absl::ConsumePrefix(&name, "cuda:") &&
                        std::ranges::all_of(name, absl::ascii_isdigit) &&
                        absl::SimpleAtoi(name, &index);
  return is_valid ? std::optional(index) : std::nullopt;
}

class Devices {
 public:
  absl::StatusOr<Device*> Open(int index) {
    if (process_.IsInherited()) return ForkedGpuError();
    const MutexLock lock(mutex_);
    if (const auto found = open_.find(index); found != open_.end()) return found->second.get();
    BW_ASSIGN_OR_RETURN(std::unique_ptr<Driver> driver, OpenDriver(index));
    auto device = std::make_unique<Device>(index, std::move(driver));
    BW_RETURN_IF_ERROR(SelfCheck(*device));
    return (open_[index] = std::move(device)).get();
  }

 private:
  const ProcessMark process_ = {};
  Mutex mutex_;
  std::map<int, std::unique_ptr<Device>> open_ ABSL_GUARDED_BY(mutex_);
};

absl::Status UploadAndLaunch(const Lowered& work, Device& device) {
  const size_t bytes = work.upload.targets().front().size_bytes;
  BW_ASSIGN_OR_RETURN(const Buffer staged, device.Allocate(Driver::Memory::kPinned, bytes));
  BW_ASSIGN_OR_RETURN(const Buffer upload, device.Allocate(Driver::Memory::kDevice, bytes));
  Execute(work.upload, {staged.data()});
  BW_RETURN_IF_ERROR(device.driver().Copy(upload.data(), staged.data(), bytes));
  return device.driver().Launch(reinterpret_cast<const Tile*>(upload.data() + work.tiles_offset),
                                static_cast<uint32_t>(work.tiles.size()), upload.data());
}

}  // namespace

absl::StatusOr<Device*> OpenDevice(const std::string& name) {
  if (name == "cpu") return nullptr;
  const std::optional<int> index = GpuIndex(name);
  if (!index) {
    return absl::InvalidArgumentError("unknown device " + Quoted(name) +
                                      R"(; use "cpu", "cuda", or one such as "cuda:1")");
  }
  static auto& devices = *new Devices;
  absl::StatusOr<Device*> device = devices.Open(*index);
  if (device.ok()) return device;
  return absl::Status(device.status().code(),
                      absl::StrCat("device ", Quoted(name), ": ", device.status().message()));
}

bool BelongsOnDevice(const Output& output) {
  if (output.kind == Output::Kind::kList || output.is_hidden()) return false;
  const Run& tensor = output.values.runs.front();
  const bool describes = output.kind == Output::Kind::kGenerated || output.path().IsSparsePart();
  return IsNumeric(tensor.dtype) && (tensor.rank > 0 || !describes);
}

absl::StatusOr<std::vector<Buffer>> Enqueue(const Plan& plan, const std::vector<bool>& wanted,
                                            Device& device, const DeviceRanges& resident) {
  std::vector<Buffer> buffers(wanted.size());
  std::vector<std::byte*> destinations(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    BW_ASSIGN_OR_RETURN(buffers[i],
                        device.Allocate(Driver::Memory::kDevice, plan.targets()[i].size_bytes));
    destinations[i] = buffers[i].data();
  }
  BW_ASSIGN_OR_RETURN(const Lowered work, Lower(plan, destinations, resident));
  if (work.tiles.empty()) return buffers;
  BW_RETURN_IF_ERROR(UploadAndLaunch(work, device));
  BW_ASSIGN_OR_RETURN(const std::shared_ptr<Event> written,
                      device.driver().Record(device.driver().stream()));
  for (const Buffer& buffer : buffers) {
    if (DeviceMemory* memory = buffer.device_memory()) memory->SetWrittenAt(written);
  }
  return buffers;
}

absl::StatusOr<std::vector<Output>> Execute(Plan& plan, Device& device,
                                            const DeviceRanges& resident) {
  std::vector<bool> wanted;
  for (const Plan::Target& target : plan.targets())
    wanted.push_back(BelongsOnDevice(target.output));
  BW_ASSIGN_OR_RETURN(std::vector<Buffer> buffers, Enqueue(plan, wanted, device, resident));

  std::vector<Output> outputs;
  std::vector<std::byte*> on_host(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    Plan::Target& target = plan.targets()[i];
    if (!wanted[i]) {
      BW_ASSIGN_OR_RETURN(buffers[i], Buffer::Allocate(target.size_bytes));
      on_host[i] = buffers[i].data();
    }
    outputs.emplace_back(std::move(target.output)).values.Attach(std::move(buffers[i]));
  }
  Execute(plan, on_host);
  return outputs;
}

absl::StatusOr<std::vector<Output>> Execute(Plan& plan, Device& device) {
  return Execute(plan, device, {});
}

}  // namespace batchwire
