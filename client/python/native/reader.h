#pragma once

#include <vector>

#include "client/python/native/array_output.h"
#include "client/python/native/sample_devices.h"
#include "client/python/native/structure.h"
#include "client/python/native/values.h"
#include "core/tensor/chunk.h"

namespace batchwire::python {

// Takes Python samples apart into fields.
class SampleReader {
 public:
  enum class Mode : uint8_t {
    // Large fields stay valid for as long as the reader, and so needn't be copied. Objects that
    // come back as they are stay in their nodes, with empty fields standing in for them.
    kInProcess,
    // The fields are valid until the next sample is read, and hold everything.
    kSending,
  };

  // Only in process may `devices` allow a GPU.
  SampleReader(Collator collator, Mode mode, SampleDevices devices = SampleDevices())
      : structure_(std::make_shared<Structure>(std::move(collator))),
        mode_(mode),
        devices_(std::move(devices)) {}

  // Throws BadValue, with the path set.
  absl::Span<const FieldView> Read(nb::handle sample);
  // Lets go of the last sample, unless a field of it outlives its chunk. Read does this too.
  void Release();

  const std::shared_ptr<Structure>& structure() const { return structure_; }
  // The framework that mirrors the samples so far.
  Framework framework() const { return framework_; }
  SampleDevices& devices() { return devices_; }

 private:
  void Visit(Node& node, nb::handle object);
  void Dispatch(Node& node, nb::handle object);
  // Returns false for a sequence that is to be collated by position.
  bool AddAsOneValue(Node& node, nb::handle sequence, Kind kind);
  void VisitContainer(Node& node, nb::handle container, const TypeInfo& type);
  // Each returns the container's length.
  size_t VisitDict(Node& node, nb::handle dict);
  size_t VisitNamed(Node& node, nb::handle container, const TypeInfo& type);
  size_t VisitPositions(Node& node, nb::handle sequence);

  // Returns false for a dense one.
  bool AddIfSparse(Node& node, nb::handle tensor);
  void AddTorch(Node& node, nb::handle tensor, const TypeInfo& type);
  void AddArray(Node& node, nb::handle array, const TypeInfo& type);
  void AddTensor(const Node& node, DType dtype, ShapeView shape = {},
                 const std::byte* data = nullptr);
  // Adds a value that no strategy looks into: `dtype` is kString, kBytes or kValue.
  void AddOpaque(Node& node, nb::handle object, DType dtype);
  void KeepOriginal(Node& node, nb::handle object) const;

  std::shared_ptr<Structure> structure_;
  const Mode mode_;
  SampleDevices devices_;
  Framework framework_ = Framework::kNumpy;
  size_t num_read_ = 0;
  std::vector<FieldView> fields_;
  // What the fields point into.
  std::vector<nb::object> objects_;
  std::vector<Buffer> buffers_;
  size_t num_lasting_objects_ = 0;
  size_t num_lasting_buffers_ = 0;
};

// An item of the user's: a sample, or a bw.Sample.
struct Item {
  static bool IsWrapped(nb::handle object);

  explicit Item(nb::handle object);

  nb::object data;
  nb::object metadata;  // Null unless it is a bw.Sample.
};

}  // namespace batchwire::python
