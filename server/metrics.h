#pragma once

#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "core/wire/method.h"

namespace prometheus {
class Collectable;
}  // namespace prometheus

namespace batchwire {

// What a server counts, for Prometheus. No label holds anything that a client chose. Thread-safe.
class Metrics {
 public:
  struct SentBatch {
    size_t num_samples = 0;
    size_t bytes = 0;
    // The largest share that it takes of any of its limits.
    std::optional<double> fill;
    // Of its oldest sample.
    absl::Duration queue_time;
    absl::Duration collation_time;
  };

  struct Levels {
    size_t memory_bytes = 0;
    size_t max_memory_bytes = 0;
    size_t num_streams = 0;
    size_t num_live_sessions = 0;
    size_t num_failed_sessions = 0;
  };

  Metrics();
  ~Metrics();

  void NoteReceived(size_t num_samples, size_t bytes);
  void NoteSkipped(size_t num_samples);
  void NotePadding(double padded_bytes, double padding_bytes);
  void NoteSent(const SentBatch& batch);
  void NoteProducerWait(absl::Duration time);
  void NoteConsumerWait(absl::Duration time);
  void NoteCallEnd(Method method, absl::StatusCode code);
  void Set(const Levels& levels);

  const prometheus::Collectable& collectable() const;

 private:
  struct Series;

  const std::unique_ptr<Series> series_;
};

}  // namespace batchwire
