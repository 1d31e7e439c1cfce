#include "client/python/native/reader.h"

#include "client/python/native/array_input.h"
#include "client/python/native/errors.h"
#include "client/python/native/torch_layout.h"

namespace batchwire::python {
namespace {

// Smaller tensors are copied even in process: together they then form one run.
constexpr size_t kSmallestBorrowed = 512;

bool IsText(PyObject* object) { return PyUnicode_Check(object) || PyBytes_Check(object); }

bool IsStrided(nb::handle tensor) {
  static constinit Imported strided("torch", "strided");
  static const nb::handle layout_name = PyUnicode_InternFromString("layout");
  return TorchLayout::Get().StorageOf(tensor) != nullptr ||
         nb::getattr(tensor, layout_name).is(*strided);
}

void NoteContainer(Node& node, nb::handle container, Kind kind) {
  PyObject* object = container.ptr();
  if (kind != Kind::kDict && !PyList_CheckExact(object) && !PyTuple_CheckExact(object)) {
    static constinit Imported rebuilder("batchwire._outputs", "rebuilder");
    node.rebuild = rebuilder(container);
  }
  node.container = kind;
}

}  // namespace

bool Item::IsWrapped(nb::handle object) {
  static constinit Imported sample_type("batchwire._batch", "Sample");
  return object.type().is(*sample_type);
}

Item::Item(nb::handle object) : data(nb::borrow(object)) {
  if (!IsWrapped(object)) return;
  static const nb::handle data_name = PyUnicode_InternFromString("data");
  static const nb::handle metadata_name = PyUnicode_InternFromString("metadata");
  data = nb::getattr(object, data_name);
  metadata = nb::getattr(object, metadata_name);
}

absl::Span<const FieldView> SampleReader::Read(nb::handle sample) {
  fields_.clear();
  Release();
  Visit(structure_->root(), sample);
  ++num_read_;
  if (std::ranges::any_of(fields_, &FieldView::outlives_chunk)) {
    num_lasting_objects_ = objects_.size();
    num_lasting_buffers_ = buffers_.size();
  }
  return fields_;
}

void SampleReader::Release() {
  objects_.resize(num_lasting_objects_);
  buffers_.resize(num_lasting_buffers_);
}

void SampleReader::Visit(Node& node, nb::handle object) {
  try {
    Dispatch(node, object);
  } catch (BadValue& error) {
    if (!error.path) error.path = node.path;
    throw;
  } catch (nb::python_error& error) {
    static constinit Imported unreadable("batchwire._parts", "UnreadableError");
    if (!error.matches(*unreadable)) throw;
    BadValue bad(nb::str(error.value()).c_str());
    bad.path = node.path;
    throw std::move(bad);
  }
}

void SampleReader::Dispatch(Node& node, nb::handle object) {
  const TypeInfo& type = node.type.Of(object);
  const Route& route = node.route;
  const bool travels_in_parts = type.kind == Kind::kAdapted && mode_ == Mode::kSending;
  if (IsContainer(type.kind) &&
      (!route.keeps() || route.branches || route.strategy->dtype || travels_in_parts)) {
    if (!AddAsOneValue(node, object, type.kind)) VisitContainer(node, object, type);
    return;
  }
  if (!route.selected) return;
  if (type.kind == Kind::kKept) return AddOpaque(node, object.attr("value"), DType::kValue);
  if (route.keeps() && !route.strategy->dtype &&
      (mode_ == Mode::kInProcess || !IsArray(type.kind))) {
    return AddOpaque(node, object, DType::kValue);
  }
  switch (type.kind) {
    case Kind::kNumber:
      return AddTensor(node, ReadNumber(object, node.element), {}, node.element.data());
    case Kind::kTorch:
      return AddTorch(node, object, type);
    case Kind::kNumpy:
    case Kind::kJax:
    case Kind::kOtherArray:
      return AddArray(node, object, type);
    case Kind::kString:
      return AddOpaque(node, object, DType::kString);
    case Kind::kBytes:
      return AddOpaque(node, object, DType::kBytes);
    case Kind::kNone:
      return AddTensor(node, DType::kNone);
    default:
      throw BadValue("an object of type " + TypeName(object) +
                     " cannot be collated; convert it, leave the field out with keys=, or give it "
                     "Keep with fields=");
  }
}

bool SampleReader::AddAsOneValue(Node& node, nb::handle sequence, Kind kind) {
  const Route& route = node.route;
  if ((kind != Kind::kList && kind != Kind::kTuple) || !route.selected ||
      route.sequences == Sequences::kTranspose) {
    return false;
  }
  if (route.sequences == Sequences::kKeep) {
    if (node.parent != nullptr) AddOpaque(node, sequence, DType::kValue);
    return node.parent != nullptr;
  }
  if (kind != Kind::kList) return false;
  const absl::Span<PyObject* const> items(PySequence_Fast_ITEMS(sequence.ptr()),
                                          PyList_GET_SIZE(sequence.ptr()));
  if (!items.empty() && std::ranges::all_of(items, IsText)) {
    AddOpaque(node, sequence, DType::kValue);
    return true;
  }
  std::optional<NumberList> list = ReadNumberList(sequence);
  if (!list) return false;
  // It may turn out to be among lists of strings.
  if (list->dtype == DType::kEmptyList) KeepOriginal(node, sequence);
  node.shape = std::move(list->shape);
  AddTensor(node, list->dtype, node.shape, list->values.data());
  buffers_.push_back(std::move(list->values));
  return true;
}

void SampleReader::VisitContainer(Node& node, nb::handle container, const TypeInfo& type) {
  if (node.container == Kind::kUnknown) [[unlikely]]
    NoteContainer(node, container, type.kind);
  const size_t length = type.kind == Kind::kDict      ? VisitDict(node, container)
                        : type.kind == Kind::kAdapted ? VisitDict(node, type.helper(container))
                        : type.kind < Kind::kList     ? VisitNamed(node, container, type)
                                                      : VisitPositions(node, container);
  if (length == 0 && node.route.selected) AddTensor(node, DType::kEmptyRecord);
}

size_t SampleReader::VisitDict(Node& node, nb::handle dict) {
  Py_ssize_t position = 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  size_t index = 0;
  for (; PyDict_Next(dict.ptr(), &position, &key, &value) != 0; ++index) {
    // Another thread may run, and change the dict, while these are read.
    const nb::object held_key = nb::borrow(key);
    const nb::object held_value = nb::borrow(value);
    if (Node* child = structure_->Named(node, key, index)) Visit(*child, value);
  }
  return index;
}

size_t SampleReader::VisitNamed(Node& node, nb::handle container, const TypeInfo& type) {
  const bool has_attributes = type.kind == Kind::kAttributes;
  const nb::object keys =
      has_attributes ? nb::borrow(type.helper) : Own(PyMapping_Keys(container.ptr()));
  const auto count = static_cast<size_t>(PySequence_Fast_GET_SIZE(keys.ptr()));
  for (size_t i = 0; i < count; ++i) {
    PyObject* key = PySequence_Fast_ITEMS(keys.ptr())[i];
    if (Node* child = structure_->Named(node, key, i)) {
      Visit(*child,
            Own((has_attributes ? PyObject_GetAttr : PyObject_GetItem)(container.ptr(), key)));
    }
  }
  return count;
}

size_t SampleReader::VisitPositions(Node& node, nb::handle sequence) {
  const nb::object items = Own(PySequence_Tuple(sequence.ptr()));
  const auto count = static_cast<size_t>(PyTuple_GET_SIZE(items.ptr()));
  for (size_t i = 0; i < count; ++i) {
    if (Node* child = structure_->Positional(node, i))
      Visit(*child, PyTuple_GET_ITEM(items.ptr(), i));
  }
  return count;
}

bool SampleReader::AddIfSparse(Node& node, nb::handle tensor) {
  static constinit Imported torch_parts("batchwire._sparse", "torch_parts");
  const nb::object parts = torch_parts(tensor);
  if (parts.is_none()) return false;
  node.has_been_sparse = true;
  if (node.container == Kind::kUnknown) NoteContainer(node, tensor, Kind::kAdapted);
  VisitDict(node, parts);
  return true;
}

void SampleReader::AddTorch(Node& node, nb::handle tensor, const TypeInfo& type) {
  framework_ = Framework::kTorch;
  // Finding out by failing to read one would cost a stack trace from torch, for every batch.
  if (num_read_ == 0) node.has_been_sparse = !IsStrided(tensor);
  if (node.has_been_sparse && AddIfSparse(node, tensor)) return;
  try {
    AddArray(node, tensor, type);
  } catch (const BadValue&) {
    if (!AddIfSparse(node, tensor)) throw;
  }
}

void SampleReader::AddArray(Node& node, nb::handle array, const TypeInfo& type) {
  if (type.kind == Kind::kJax && framework_ == Framework::kNumpy) framework_ = Framework::kJax;
  ArrayInput input = ReadArray(array, type, devices_.allows_gpu());
  devices_.Note(input, type.kind);
  const StridedView& view = input.view;
  const std::byte* data = view.data;
  if (!view.IsNormal()) {
    const size_t bytes = NumElements(view.shape) * ElementSize(view.dtype);
    data = buffers_.emplace_back(Unwrap(Buffer::Allocate(bytes))).data();
    Normalize(view, buffers_.back().data());
  }
  __builtin_prefetch(data);
  AddTensor(node, view.dtype, view.shape, data);
  if (input.gpu != kHost) [[unlikely]]
    fields_.back().outlives_chunk = true;
  objects_.push_back(std::move(input.owner));
}

void SampleReader::AddTensor(const Node& node, DType dtype, ShapeView shape,
                             const std::byte* data) {
  FieldView& field = fields_.emplace_back();
  field.path = &node.path;
  field.value = {dtype, shape, data};
  field.outlives_chunk = mode_ == Mode::kInProcess && field.value.size_bytes() >= kSmallestBorrowed;
}

void SampleReader::AddOpaque(Node& node, nb::handle object, DType dtype) {
  std::string_view bytes;
  if (mode_ == Mode::kInProcess) {
    KeepOriginal(node, object);
  } else if (dtype == DType::kValue) {
    EncodeValue(object, node.encoded);
    bytes = node.encoded;
  } else {
    objects_.push_back(nb::borrow(object));
    bytes = BytesOf(object, objects_.emplace_back());
  }
  node.shape.assign({std::ssize(bytes)});
  AddTensor(node, dtype, node.shape, reinterpret_cast<const std::byte*>(bytes.data()));
}

void SampleReader::KeepOriginal(Node& node, nb::handle object) const {
  if (mode_ != Mode::kInProcess) return;
  node.originals.resize(num_read_);
  node.originals.push_back(nb::borrow(object));
}

}  // namespace batchwire::python
