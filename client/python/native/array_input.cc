#include "client/python/native/array_input.h"

#include "absl/strings/str_cat.h"
#include "client/python/native/dlpack_dtype.h"
#include "client/python/native/errors.h"
#include "client/python/native/torch_layout.h"

namespace batchwire::python {
namespace {

// These fill a view in place: returning one costs as much as reading the tensor.
void Look(const DLTensor& tensor, ArrayInput& input) {
  if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost)
      [[unlikely]] {
    if (tensor.device.device_type != kDLCUDA)
      throw BadValue(
          "the tensor is not in the memory of the CPU or a CUDA GPU; move it there first");
    input.gpu = tensor.device.device_id;
  }
  StridedView& view = input.view;
  view.dtype = FromDlpack(tensor.dtype);
  if (view.dtype == DType::kAbsent)
    throw BadValue("the tensor's dtype is not supported; convert it to a common numeric one");
  view.shape = ShapeView(tensor.shape, tensor.ndim);
  view.data = static_cast<const std::byte*>(tensor.data);
  if (view.data != nullptr) view.data += tensor.byte_offset;
  view.strides = tensor.strides;
  view.stride_unit = static_cast<int64_t>(ElementSize(view.dtype));
}

void Look(PyArrayObject* array, StridedView& view) {
  view.dtype = NumpyDType(PyArray_DESCR(array));
  view.shape = ShapeView(PyArray_DIMS(array), PyArray_NDIM(array));
  view.data = static_cast<const std::byte*>(PyArray_DATA(array));
  view.strides = PyArray_IS_C_CONTIGUOUS(array) ? nullptr : PyArray_STRIDES(array);
  view.byte_swapped = PyArray_ISBYTESWAPPED(array);
}

const DLTensor& TensorIn(nb::handle capsule) {
  // A capsule that nobody claims frees its tensor itself.
  const auto* managed =
      static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  return managed->dl_tensor;
}

// For a tensor that TorchLayout leaves, such as a GPU's. Fails for whatever needs more than a look:
// DLPack doesn't carry the flags of torch's lazily negated and conjugated views.
bool PeekAtTorch(nb::handle array, const DLPackExchangeAPI* exchange, DLTensor& tensor) {
  if (exchange == nullptr || TorchLayout::Get().IsNegated(array)) return false;
  if (exchange->dltensor_from_py_object_no_sync(array.ptr(), &tensor) == 0)
    return tensor.dtype.code != kDLComplex;
  PyErr_Clear();
  return false;
}

void Export(nb::handle array, bool allows_gpu, ArrayInput& input) {
  static constinit Imported export_array("batchwire._inputs", "export_array");
  nb::object exported = export_array(array, allows_gpu);
  if (nb::isinstance<nb::str>(exported)) throw BadValue(nb::borrow<nb::str>(exported).c_str());
  if (PyArray_Check(exported.ptr())) {
    Look(reinterpret_cast<PyArrayObject*>(exported.ptr()), input.view);
  } else {
    Look(TensorIn(exported), input);
  }
  input.owner = std::move(exported);
}

void PrepareGpuInput(nb::handle array, Kind kind, bool allows_gpu, ArrayInput& input) {
  if (!allows_gpu) {
    throw BadValue(absl::StrCat("the tensor is on cuda:", input.gpu,
                                "; move it to the CPU first, or use collate() with that device="));
  }
  // Exporting makes torch's contiguous.
  if (kind == Kind::kTorch && !input.view.IsNormal()) Export(array, allows_gpu, input);
  if (!input.view.IsNormal())
    throw BadValue("the array is strided, and on a GPU; make it contiguous first");
}

[[gnu::noinline]] void ReadThroughDlpack(nb::handle array, const TypeInfo& type, bool allows_gpu,
                                         ArrayInput& input) {
  if (DLTensor tensor; PeekAtTorch(array, type.exchange, tensor)) {
    Look(tensor, input);
  } else {
    Export(array, allows_gpu, input);
  }
  const bool is_freed = type.kind == Kind::kTorch && TorchLayout::Get().IsFreed(array);
  if ((is_freed || input.view.data == nullptr) && NumElements(input.view.shape) > 0)
    throw BadValue("the tensor has no elements in memory; pass a plain, dense one");
  if (input.gpu != kHost) PrepareGpuInput(array, type.kind, allows_gpu, input);
}

}  // namespace

DType NumpyDType(PyArray_Descr* descriptor) {
  const int number = descriptor->type_num;
  const auto bytes = static_cast<size_t>(PyDataType_ELSIZE(descriptor));
  if (PyTypeNum_ISINTEGER(number)) {
    const DType narrowest = PyTypeNum_ISSIGNED(number) ? DType::kInt8 : DType::kUint8;
    return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(bytes));
  }
  switch (number) {
    case NPY_BOOL:
      return DType::kBool;
    case NPY_HALF:
      return DType::kFloat16;
    case NPY_FLOAT:
      return DType::kFloat32;
    case NPY_DOUBLE:
      return DType::kFloat64;
    case NPY_CFLOAT:
      return DType::kComplex64;
    case NPY_CDOUBLE:
      return DType::kComplex128;
    default:
      break;
  }
  // bfloat16 and float8 come from ml_dtypes, with numbers that vary.
  const absl::string_view type_name = descriptor->typeobj->tp_name;
  const absl::string_view name = type_name.substr(type_name.rfind('.') + 1);
  if (const std::optional<DType> dtype = NumericDTypeNamed(name)) return *dtype;
  throw BadValue(absl::StrCat(
      "NumPy's ", name,
      " is not a supported dtype; convert it with astype(), or for text with tolist()"));
}

ArrayInput ReadArray(nb::handle array, const TypeInfo& type, bool allows_gpu) {
  ArrayInput input{.owner = nb::borrow(array)};
  if (type.kind == Kind::kNumpy) {
    Look(reinterpret_cast<PyArrayObject*>(array.ptr()), input.view);
  } else if (type.kind != Kind::kTorch || !TorchLayout::Get().Look(array, input.view)) {
    ReadThroughDlpack(array, type, allows_gpu, input);
  }
  const StridedView& view = input.view;
  if (view.shape.size() > kMaxRank || !ByteSize(view.dtype, view.shape)) [[unlikely]] {
    throw BadValue(std::string(CheckedByteSize(view.dtype, view.shape).status().message()));
  }
  return input;
}

}  // namespace batchwire::python
