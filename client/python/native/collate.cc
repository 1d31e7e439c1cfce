// Collation in process.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "client/python/native/bindings.h"
#include "client/python/native/errors.h"
#include "client/python/native/loader.h"
#include "client/python/native/prefetch.h"
#include "client/python/native/reader.h"
#include "client/python/native/result.h"
#include "core/device/device.h"
#include "core/execute/cpu.h"
#include "core/execute/gpu.h"

namespace batchwire::python {
namespace {

// Taking the GIL back can mean waiting for another thread's turn, which short work isn't worth.
constexpr size_t kLeastBytesWithoutGil = kMiB;

std::vector<Output> RunOnCpu(const Collator& collator, const Chunk& samples) {
  Plan plan = Unwrap(collator.MakePlan(samples));
  std::optional<nb::gil_scoped_release> without_gil;
  if (plan.size_bytes() >= kLeastBytesWithoutGil) without_gil.emplace();
  absl::StatusOr<std::vector<Output>> outputs = Execute(plan, OutputAllocator());
  without_gil.reset();
  return Unwrap(std::move(outputs));
}

// Null for the CPU.
Device* Open(const std::string& name) {
  if (name == "cpu") return nullptr;
  return Unwrap([&] {
    const nb::gil_scoped_release without_gil;
    return OpenDevice(name);
  }());
}

std::vector<Output> RunOnGpu(const Collator& collator, Chunk& samples, SampleDevices& devices) {
  Device& device = *Open(Device::Name(devices.target()));
  DeviceSamples resident = devices.TakeResident();
  return Unwrap([&] {
    const nb::gil_scoped_release without_gil;
    return CollateOnDevice(collator, samples, device, std::move(resident));
  }());
}

SampleDevices DevicesFor(const std::optional<std::string>& name) {
  if (!name) return SampleDevices(std::nullopt);
  const Device* device = Open(*name);
  return SampleDevices(device != nullptr ? device->index() : kHost);
}

// How many fields are fetched together, ahead of their reading.
constexpr size_t kFieldsAhead = 96;

// Replaces each bw.Sample with its data. Returns every item's metadata, or None if none was one.
nb::object TakeMetadata(absl::Span<PyObject*> items) {
  nb::object metadata = nb::none();
  for (size_t index = 0; index < items.size(); ++index) {
    if (index + 16 < items.size()) __builtin_prefetch(items[index + 16]);
    if (!Item::IsWrapped(items[index])) continue;
    if (index + 8 < items.size() && Item::IsWrapped(items[index + 8]))
      PrefetchSlots(items[index + 8]);
    Item item(items[index]);
    if (metadata.is_none())
      metadata = nb::list(nb::make_tuple(nb::none())) * nb::int_(items.size());
    metadata[index] = item.metadata;
    Py_SETREF(items[index], item.data.release().ptr());
  }
  return metadata;
}

nb::tuple Collate(const Collator& collator, nb::handle samples, std::optional<Framework> framework,
                  const std::optional<std::string>& device) {
  const nb::object list = Own(PySequence_List(samples.ptr()));
  const absl::Span<PyObject*> objects(PySequence_Fast_ITEMS(list.ptr()),
                                      PyList_GET_SIZE(list.ptr()));
  const nb::object metadata = TakeMetadata(objects);
  SampleReader reader(collator, SampleReader::Mode::kInProcess, DevicesFor(device));
  ChunkBuilder builder(objects.size());
  try {
    for (size_t index = 0, fetched = 1; index < objects.size(); ++index) {
      const absl::Span<const FieldView> fields = reader.Read(objects[index]);
      if (index + 1 == fetched) {
        const size_t count = 1 + kFieldsAhead / (fields.size() + 1);
        PrefetchSamples(objects.subspan(std::exchange(fetched, fetched + count), count),
                        SizeOf(fields));
      }
      Check(builder.Add(fields));
    }
  } catch (const BadValue& error) {
    Raise(SampleError(builder.next_sequence(), error.path.value_or(Path()), error.what()));
  }
  Chunk chunk = builder.Finish();
  Batch batch{.outputs = reader.devices().target() == kHost
                             ? RunOnCpu(collator, chunk)
                             : RunOnGpu(collator, chunk, reader.devices()),
              .num_samples = chunk.num_samples,
              .sample_ids = chunk.ids};
  return nb::make_tuple(
      ToPython(std::move(batch), {reader.structure(), framework.value_or(reader.framework())}),
      metadata);
}

}  // namespace

void BindCollate(nb::module_& module) {
  module.def("collate", &Collate, nb::arg("collator"), nb::arg("samples").none(),
             nb::arg("framework").none(), nb::arg("device") = nb::none());
}

}  // namespace batchwire::python
