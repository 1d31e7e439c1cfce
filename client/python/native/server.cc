// A server in this process, and the Python strategies that it hosts.

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "client/python/native/assemble.h"
#include "client/python/native/bindings.h"
#include "client/python/native/errors.h"
#include "client/python/native/reader.h"
#include "core/base/fork.h"
#include "core/base/status_macros.h"
#include "server/flags.h"

namespace batchwire::python {
namespace {

class PythonStrategy final : public CustomStrategy {
 public:
  // `function` must outlive it.
  explicit PythonStrategy(nb::handle function) : function_(function) {}

  // Runs on one of the server's threads.
  absl::Status Collate(const Chunk& samples, const Options& options,
                       BatchWriter& batch) const override {
    const nb::gil_scoped_acquire with_gil;
    try {
      const Collator plain = Unwrap(Collator::Create({}));
      const nb::object result =
          function_(AssembleSamples(samples, {std::make_shared<Structure>(plain)}), options);
      SampleReader reader(plain, SampleReader::Mode::kSending);
      for (const FieldView& field : reader.Read(result)) {
        BW_ASSIGN_OR_RETURN(std::byte * memory,
                            batch.Add(*field.path, field.value.dtype, field.value.shape));
        std::copy_n(field.value.data, field.value.size_bytes(), memory);
      }
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      return absl::AbortedError(
          nb::borrow<nb::str>(Own(PyObject_ASCII(error.value().ptr()))).c_str());
    } catch (const BadValue& error) {
      return absl::AbortedError(
          absl::StrCat("in its field ", Quoted(error.path.value_or(Path())), ", ", error.what()));
    }
  }

 private:
  nb::handle function_;
};

class HostedServer {
 public:
  HostedServer(const std::map<std::string, std::string>& flags, nb::dict functions)
      : functions_(std::move(functions)) {
    ServerOptions options;
    for (const auto [name, function] : functions_)
      options.strategies[nb::cast<std::string>(name)] = std::make_shared<PythonStrategy>(function);
    for (const auto& [flag, value] : flags) Check(SetServerOption(flag, value, options));
    server_ = Unwrap(Server::Start(options));
    address_ = server_->address();
    health_address_ = server_->health_address();
    metrics_address_ = server_->metrics_address();
  }
  ~HostedServer() { Close(); }

  const std::string& address() const { return address_; }
  const std::string& health_address() const { return health_address_; }
  const std::string& metrics_address() const { return metrics_address_; }

  void Close() {
    std::unique_ptr<Server> server = std::move(server_);
    if (process_.IsInherited()) std::ignore = server.release();
    if (server == nullptr) return;
    const nb::gil_scoped_release without_gil;
    server.reset();
  }

 private:
  nb::dict functions_;
  ProcessMark process_;
  std::unique_ptr<Server> server_;
  std::string address_;
  std::string health_address_;
  std::string metrics_address_;
};

}  // namespace

void BindServer(nb::module_& module) {
  nb::class_<HostedServer>(module, "Server")
      .def(nb::init<const std::map<std::string, std::string>&, nb::dict>())
      .def_prop_ro("address", &HostedServer::address)
      .def_prop_ro("health_address", &HostedServer::health_address)
      .def_prop_ro("metrics_address", &HostedServer::metrics_address)
      .def("close", &HostedServer::Close);
}

}  // namespace batchwire::python
