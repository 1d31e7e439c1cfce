// The client, and its round trips.

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "client/cpp/client.h"
#include "client/python/native/bindings.h"
#include "client/python/native/result.h"
#include "client/python/native/streaming.h"
#include "server/embedded.h"

namespace batchwire::python {
namespace {

// One thread sends, and another takes batches.
class RoundTrip {
 public:
  RoundTrip(const Client& client, const Spec& spec, std::optional<Framework> framework,
            const std::string& device)
      : link_(Unwrap(
            Blocking({}, [&](const Timeout&) { return client.StartRoundTrip(spec, device); }))),
        writer_(*link_, spec.strategy),
        framework_(framework) {}

  bool Send(nb::handle object) { return writer_.Send(object, {}, {}).ok(); }
  void Finish() { link_->Close(); }

  void Cancel() {
    if (link_->CheckProcess().ok()) link_->Cancel();
  }

  nb::object Next(Seconds timeout) {
    if (!Live(*link_).Has(Link::Event::kResult)) {
      const absl::Status status = Blocking(
          timeout, [&](const Timeout& limit) { return link_->Await(Link::Event::kResult, limit); });
      if (!status.ok())
        Raise(
            {status.code(), absl::StrCat(status.message(),
                                         "; wait longer, or set max_wait if samples come slowly")});
    }
    std::optional<Batch> batch = Unwrap(link_->Take());
    if (!batch) return nb::none();
    return ToPython(*std::move(batch), {writer_.reader().structure(),
                                        framework_.value_or(writer_.reader().framework())});
  }

  nb::list Skipped() { return SkippedSamples(*link_); }

  nb::tuple Counts() {
    const Summary summary = Live(*link_).progress().summary;
    return nb::make_tuple(summary.skipped, summary.dropped);
  }

 private:
  Link::Pointer link_;
  ObjectWriter writer_;
  const std::optional<Framework> framework_;
};

}  // namespace

void BindRoundTrip(nb::module_& module) {
  BindSession(module);
  nb::class_<Client>(module, "Client")
      .def(
          "__init__",
          [](Client* self, const std::optional<std::string>& address, const std::string& token,
             const std::string& token_file, const std::optional<std::array<std::string, 4>>& tls,
             bool allows_plain_token, Seconds reconnect) {
            ClientOptions options{token, token_file, {}, allows_plain_token};
            if (tls) options.tls = {(*tls)[0], (*tls)[1], (*tls)[2], (*tls)[3]};
            if (reconnect) options.reconnect = absl::Seconds(*reconnect);
            new (self) Client(address ? Client(*address, options) : Client(EmbeddedServer()));
          },
          nb::arg("address").none(), nb::arg("token"), nb::arg("token_file"), nb::arg("tls").none(),
          nb::arg("allows_plain_token"), nb::arg("reconnect").none())
      .def(
          "strategies",
          [](const Client& self, Seconds timeout) {
            return Unwrap(
                Blocking(timeout, [&](const Timeout& limit) { return self.Strategies(limit); }));
          },
          nb::arg("timeout").none())
      .def(
          "open_session",
          [](const Client& self, const std::string& name, const Spec& spec,
             const v1::Checkpoint* resume, Seconds timeout) {
            return Unwrap(Blocking(timeout, [&](const Timeout& limit) {
              return resume != nullptr ? self.ResumeSession(name, spec, *resume, limit)
                                       : self.OpenSession(name, spec, limit);
            }));
          },
          nb::arg("name"), nb::arg("spec"), nb::arg("resume").none(), nb::arg("timeout").none())
      .def(
          "join_session",
          [](const Client& self, const std::string& name, uint64_t generation, Seconds timeout) {
            return Unwrap(Blocking(timeout, [&](const Timeout& limit) {
              return self.JoinSession(name, limit, generation);
            }));
          },
          nb::arg("name"), nb::arg("generation"), nb::arg("timeout").none());
  nb::class_<RoundTrip>(module, "RoundTrip")
      .def(nb::init<const Client&, const Spec&, std::optional<Framework>, const std::string&>(),
           nb::arg("client"), nb::arg("spec"), nb::arg("framework").none(), nb::arg("device"))
      .def("send", &RoundTrip::Send, nb::arg().none())
      .def("finish", &RoundTrip::Finish)
      .def("cancel", &RoundTrip::Cancel)
      .def("next", &RoundTrip::Next, nb::arg("timeout").none())
      .def("skipped", &RoundTrip::Skipped)
      .def("counts", &RoundTrip::Counts);
}

}  // namespace batchwire::python
