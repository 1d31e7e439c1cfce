// The parts of the DataLoader that aren't particular to torch.

#include "client/python/native/loader.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "client/cpp/channel.h"
#include "client/cpp/grouper.h"
#include "client/python/native/bindings.h"
#include "client/python/native/errors.h"
#include "client/python/native/reader.h"
#include "core/base/parallel.h"

namespace batchwire::python {
namespace {

struct Collating {
  Channel* channel;
  ProcessMark process;
};
thread_local const Collating* collating = nullptr;

nb::object ViewBytes(const Buffer& buffer) {
  const std::array shape = {static_cast<int64_t>(buffer.size())};
  return ViewArray({DType::kUint8, shape, buffer.data()}, buffer, Framework::kNumpy);
}

nb::object CollateInto(Channel& channel, nb::handle function, nb::handle samples) {
  const Collating own{&channel};
  const absl::Cleanup restore = [before = std::exchange(collating, &own)] { collating = before; };
  return function(samples);
}

void Send(Channel& channel, nb::list buffers) {
  std::vector<absl::string_view> spans;
  std::vector<nb::object> exports;
  for (const nb::handle buffer : buffers) {
    nb::object view = Own(PyMemoryView_FromObject(buffer.ptr()));
    const Py_buffer& bytes = *PyMemoryView_GET_BUFFER(view.ptr());
    if (PyBuffer_IsContiguous(&bytes, 'A') == 0) throw nb::value_error("a buffer has gaps");
    spans.emplace_back(static_cast<const char*>(bytes.buf), bytes.len);
    if (!channel.Holds(spans.back())) exports.push_back(std::move(view));
  }
  buffers.clear();
  Check(channel.Send(spans));
}

nb::list Take(Channel& channel) {
  nb::list messages;
  while (const std::optional<Channel::Message> message = channel.Take()) {
    nb::list buffers;
    for (const Buffer& buffer : *message) buffers.append(ViewBytes(buffer));
    messages.append(buffers);
  }
  return messages;
}

bool HasEnded(const Channel& channel) {
  if (!absl::IsUnavailable(channel.end())) Check(channel.end());
  return !channel.end().ok();
}

void Group(Grouper& grouper, const nb::list& samples) {
  SampleReader reader(grouper.collator(), SampleReader::Mode::kSending);
  ChunkBuilder builder(samples.size());
  try {
    for (const nb::handle sample : samples) Check(builder.Add(reader.Read(Item(sample).data)));
  } catch (const BadValue& error) {
    Raise(SampleError(builder.next_sequence(), error.path.value_or(Path()), error.what()));
  }
  Check(grouper.Add(builder.Finish()));
}

}  // namespace

Allocator OutputAllocator() {
  if (collating == nullptr || collating->process.IsInherited()) return nullptr;
  return [](size_t size) { return collating->channel->Allocate(size); };
}

void BindLoader(nb::module_& module) {
  nb::class_<Channel>(module, "Channel")
      .def(
          nb::new_([](int socket, size_t depth) { return Unwrap(Channel::Create(socket, depth)); }))
      .def("collate", &CollateInto, nb::arg("function"), nb::arg("samples").none())
      .def("send", &Send)
      .def("take", &Take)
      .def("has_ended", &HasEnded)
      .def("close", &Channel::Close)
      .def("exit_after_peer",
           [](Channel& self, double grace) { Check(self.ExitAfterPeer(absl::Seconds(grace))); });
  module.def("wait", [](const std::vector<Channel*>& channels, double seconds) {
    const nb::gil_scoped_release without_gil;
    Channel::Wait(channels, absl::Now() + absl::Seconds(seconds));
  });
  module.def("allocate_output", [](size_t size) {
    const Allocator shared = OutputAllocator();
    return ViewBytes(Unwrap(shared != nullptr ? shared(size) : Buffer::Allocate(size)));
  });
  module.def("forgo_helper_threads", &ForgoHelperThreads);

  nb::class_<Grouper>(module, "Grouper")
      .def("__init__",
           [](Grouper* self, const Spec& spec) {
             new (self) Grouper(spec, Unwrap(Collator::Create(spec.strategy)));
           })
      .def("add", &Group)
      .def("end", [](Grouper& self) { Check(self.End()); })
      .def("take", &Grouper::Take);
}

}  // namespace batchwire::python
