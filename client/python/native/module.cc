#define BATCHWIRE_DEFINES_NUMPY_API

#include <google/protobuf/util/json_util.h>
#include <nanobind/stl/string.h>

#include "client/python/native/array_output.h"
#include "client/python/native/bindings.h"
#include "client/python/native/errors.h"
#include "client/python/native/gpu_array.h"
#include "client/python/native/numpy.h"
#include "core/collate/collator.h"
#include "core/wire/progress_codec.h"
#include "core/wire/spec_codec.h"

namespace batchwire::python {
namespace {

template <typename Message>
Message FromJson(const std::string& json) {
  Message message;
  const auto status = google::protobuf::util::JsonStringToMessage(json, &message);
  if (!status.ok())
    Raise(
        absl::InvalidArgumentError("an option is out of range: " + std::string(status.message())));
  return message;
}

void Bind(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  // A daemon thread may still hold a call when the interpreter exits.
  nb::set_leak_warnings(false);

  nb::enum_<Framework>(module, "Framework")
      .value("numpy", Framework::kNumpy)
      .value("torch", Framework::kTorch)
      .value("jax", Framework::kJax);
  nb::class_<Collator>(module, "Collator")
      .def("__init__", [](Collator* self, const std::string& json) {
        new (self) Collator(
            Unwrap(Collator::Create(Unwrap(DecodeStrategy(FromJson<v1::Strategy>(json))))));
      });
  nb::class_<Spec>(module, "Spec").def("__init__", [](Spec* self, const std::string& json) {
    new (self) Spec(Unwrap(DecodeSpec(FromJson<v1::Spec>(json))));
  });
  nb::class_<v1::Checkpoint>(module, "Checkpoint")
      .def("__init__", [](v1::Checkpoint* self, const std::string& json) {
        new (self) v1::Checkpoint(FromJson<v1::Checkpoint>(json));
      });
  BindGpuArray(module);
  BindResult(module);
  BindServer(module);
  BindCollate(module);
  BindLoader(module);
  BindRoundTrip(module);
}

}  // namespace
}  // namespace batchwire::python

NB_MODULE(_native, module) { batchwire::python::Bind(module); }
