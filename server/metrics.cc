#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

namespace batchwire {

struct Metrics::Series {
  using Counters = prometheus::Family<prometheus::Counter>;
  using Gauges = prometheus::Family<prometheus::Gauge>;
  using Bounds = prometheus::Histogram::BucketBoundaries;

  Counters& AddCounters(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter()
        .Name("batchwire_" + name + "_total")
        .Help(help)
        .Register(registry);
  }
  prometheus::Counter& AddCounter(const std::string& name, const std::string& help) {
    return AddCounters(name, help).Add({});
  }
  Gauges& AddGauges(const std::string& name, const std::string& help) {
    return prometheus::BuildGauge().Name("batchwire_" + name).Help(help).Register(registry);
  }
  prometheus::Histogram& AddHistogram(const std::string& name, const std::string& help,
                                      const Bounds& bounds) {
    return prometheus::BuildHistogram()
        .Name("batchwire_" + name)
        .Help(help)
        .Register(registry)
        .Add({}, bounds);
  }

  const Bounds seconds = {1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 60, 300};
  prometheus::Registry registry;

  prometheus::Counter& received_samples = AddCounter("received_samples", "Samples from producers.");
  prometheus::Counter& received_bytes = AddCounter("received_bytes", "Their messages' bytes.");
  prometheus::Counter& skipped_samples =
      AddCounter("skipped_samples", "Bad or oversize samples that were skipped.");
  prometheus::Counter& sent_samples =
      AddCounter("sent_samples", "Samples in batches, without repeats.");
  prometheus::Counter& sent_bytes = AddCounter("sent_bytes", "Those batches' bytes.");
  prometheus::Counter& padded_bytes =
      AddCounter("padded_bytes", "All bytes of padded and packed fields.");
  prometheus::Counter& padding_bytes =
      AddCounter("padding_bytes", "Those of them that are padding.");
  prometheus::Counter& producer_wait =
      AddCounter("producer_wait_seconds", "Time that producers waited for room.");
  prometheus::Counter& consumer_wait =
      AddCounter("consumer_wait_seconds", "Time that there was no batch to send to consumers.");
  Counters& calls = AddCounters("calls", "Calls that have ended.");

  prometheus::Histogram& fill =
      AddHistogram("batch_fill_ratio", "A batch's share of its tightest limit.",
                   {0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1});
  prometheus::Histogram& queue_time =
      AddHistogram("queue_seconds", "How long a batch's oldest sample was in the server.", seconds);
  prometheus::Histogram& collation_time =
      AddHistogram("collation_seconds", "Time to plan and write a batch.", seconds);

  prometheus::Gauge& memory = AddGauges("memory_bytes", "What sessions and calls hold.").Add({});
  prometheus::Gauge& max_memory =
      AddGauges("max_memory_bytes", "The server's --max-memory.").Add({});
  prometheus::Gauge& streams =
      AddGauges("streams", "Producers, consumers and round trips.").Add({});
  Gauges& sessions = AddGauges("sessions", "Named sessions that have not finished.");
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {
  // A series must exist before its first error, or that is no increase.
  for (const Method method :
       {Method::kCollate, Method::kProduce, Method::kConsume, Method::kCreateSession}) {
    for (int code = 0; code <= std::to_underlying(absl::StatusCode::kUnauthenticated); ++code)
      series_->calls.Add({{"method", MethodName(method)},
                          {"code", absl::StatusCodeToString(absl::StatusCode{code})}});
  }
}

Metrics::~Metrics() = default;

void Metrics::NoteReceived(size_t num_samples, size_t bytes) {
  series_->received_samples.Increment(num_samples);
  series_->received_bytes.Increment(bytes);
}

void Metrics::NoteSkipped(size_t num_samples) { series_->skipped_samples.Increment(num_samples); }

void Metrics::NotePadding(double padded_bytes, double padding_bytes) {
  series_->padded_bytes.Increment(padded_bytes);
  series_->padding_bytes.Increment(padding_bytes);
}

void Metrics::NoteSent(const SentBatch& batch) {
  series_->sent_samples.Increment(batch.num_samples);
  series_->sent_bytes.Increment(batch.bytes);
  if (batch.fill) series_->fill.Observe(std::min(*batch.fill, 1.0));
  series_->queue_time.Observe(absl::ToDoubleSeconds(batch.queue_time));
  series_->collation_time.Observe(absl::ToDoubleSeconds(batch.collation_time));
}

void Metrics::NoteProducerWait(absl::Duration time) {
  series_->producer_wait.Increment(absl::ToDoubleSeconds(time));
}

void Metrics::NoteConsumerWait(absl::Duration time) {
  series_->consumer_wait.Increment(absl::ToDoubleSeconds(time));
}

void Metrics::NoteCallEnd(Method method, absl::StatusCode code) {
  series_->calls.Add({{"method", MethodName(method)}, {"code", absl::StatusCodeToString(code)}})
      .Increment();
}

void Metrics::Set(const Levels& levels) {
  series_->memory.Set(levels.memory_bytes);
  series_->max_memory.Set(levels.max_memory_bytes);
  series_->streams.Set(levels.num_streams);
  series_->sessions.Add({{"state", "live"}}).Set(levels.num_live_sessions);
  series_->sessions.Add({{"state", "failed"}}).Set(levels.num_failed_sessions);
}

const prometheus::Collectable& Metrics::collectable() const { return series_->registry; }

}  // namespace batchwire
