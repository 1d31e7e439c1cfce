// Named sessions, their producers and their consumers.

#include "client/cpp/session.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "client/cpp/json.h"
#include "client/python/native/bindings.h"
#include "client/python/native/result.h"
#include "client/python/native/streaming.h"

namespace batchwire::python {
namespace {

nb::tuple ProgressOf(const Member& member) {
  const auto [index, position, summary, is_over] = Live(member.link()).progress();
  return nb::make_tuple(index, position.epoch, position.index, summary.skipped, summary.dropped,
                        is_over);
}

class ObjectProducer {
 public:
  ObjectProducer(const SessionHandle& session, std::optional<uint32_t> index, bool replayable,
                 Seconds timeout)
      : producer_(Unwrap(Blocking(timeout,
                                  [&](const Timeout& limit) {
                                    return session.OpenProducer({index, replayable}, limit);
                                  }))),
        writer_(producer_->link(), session.spec().strategy) {}

  Producer& producer() { return *producer_; }

  void Send(nb::handle sample, nb::handle metadata, Seconds timeout) {
    Explain(writer_.Send(sample, metadata.is_none() ? nb::handle() : metadata, timeout));
  }
  void SendMany(nb::handle columns, Seconds timeout) {
    Explain(writer_.SendMany(columns, timeout));
  }

  template <absl::Status (Producer::*method)(const Timeout&)>
  void Call(Seconds timeout) {
    Check(Blocking(timeout, std::bind_front(method, producer_.get())));
  }

 private:
  void Explain(const absl::Status& status) {
    if (!status.ok()) [[unlikely]]
      Raise(Blocking({}, [&](const Timeout&) { return producer_->session().Explain(status); }));
  }

  std::unique_ptr<Producer> producer_;
  ObjectWriter writer_;
};

class ObjectConsumer {
 public:
  ObjectConsumer(const SessionHandle& session, std::optional<uint32_t> rank, uint32_t replica,
                 const std::string& device, Framework framework, Seconds timeout)
      : consumer_(Unwrap(Blocking(timeout,
                                  [&](const Timeout& limit) {
                                    return session.OpenConsumer({rank, replica, device}, limit);
                                  }))),
        shaping_{std::make_shared<Structure>(Unwrap(Collator::Create(session.spec().strategy))),
                 framework} {}

  Consumer& consumer() { return *consumer_; }

  nb::object Next(Seconds timeout) {
    const auto next = std::bind_front(&Consumer::Next, consumer_.get());
    std::optional<Batch> batch =
        Unwrap(Live(consumer_->link()).Has(Link::Event::kResult) ? next(Timeout())
                                                                 : Blocking(timeout, next));
    if (!batch) return nb::none();
    const size_t global_num_samples = batch->global_num_samples();
    return nb::make_tuple(ToPython(*std::move(batch), shaping_), global_num_samples);
  }

 private:
  std::unique_ptr<Consumer> consumer_;
  const Shaping shaping_;
};

template <auto method>
void CallSession(const SessionHandle& session, Seconds timeout) {
  Check(Blocking(timeout, std::bind_front(method, &session)));
}

}  // namespace

void BindSession(nb::module_& module) {
  const auto timeout = nb::arg("timeout").none();
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<SessionHandle>(module, "Session")
      .def_prop_ro("generation", [](const SessionHandle& self) { return self.id().generation(); })
      .def_prop_ro("warning", &SessionHandle::warning)
      .def(
          "status",
          [](const SessionHandle& self, Seconds seconds) {
            return ToJson(
                Unwrap(Blocking(seconds, std::bind_front(&SessionHandle::Status, &self))));
          },
          timeout)
      .def("finish", &CallSession<&SessionHandle::Finish>, timeout)
      .def("delete", &CallSession<&SessionHandle::Delete>, timeout);
  nb::class_<ObjectProducer>(module, "Producer")
      .def(nb::init<const SessionHandle&, std::optional<uint32_t>, bool, Seconds>(),
           nb::arg("session"), nb::arg("index").none(), nb::arg("replayable"), timeout)
      .def("send", &ObjectProducer::Send, nb::arg("sample").none(), nb::arg("metadata").none(),
           timeout)
      .def("send_many", &ObjectProducer::SendMany, nb::arg("columns"), timeout)
      .def("end_epoch", &ObjectProducer::Call<&Producer::EndEpoch>, timeout)
      .def("flush", &ObjectProducer::Call<&Producer::Flush>, timeout)
      .def("finish", &ObjectProducer::Call<&Producer::Finish>, timeout)
      .def(
          "abort",
          [](ObjectProducer& self, const std::string& reason) { self.producer().Abort(reason); },
          WithoutGil())
      .def("progress", [](ObjectProducer& self) { return ProgressOf(self.producer()); })
      .def("skipped", [](ObjectProducer& self) { return SkippedSamples(self.producer().link()); });
  nb::class_<ObjectConsumer>(module, "Consumer")
      .def(nb::init<const SessionHandle&, std::optional<uint32_t>, uint32_t, const std::string&,
                    Framework, Seconds>(),
           nb::arg("session"), nb::arg("rank").none(), nb::arg("replica"), nb::arg("device"),
           nb::arg("framework"), timeout)
      .def("next", &ObjectConsumer::Next, timeout)
      .def("state",
           [](ObjectConsumer& self) {
             Live(self.consumer().link());
             return ToJson(self.consumer().State());
           })
      .def(
          "close", [](ObjectConsumer& self) { self.consumer().Close(); }, WithoutGil())
      .def(
          "abort",
          [](ObjectConsumer& self, const std::string& reason) { self.consumer().Abort(reason); },
          WithoutGil())
      .def("progress", [](ObjectConsumer& self) { return ProgressOf(self.consumer()); });
}

}  // namespace batchwire::python
