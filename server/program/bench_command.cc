#include "server/program/bench_command.h"

#include <iostream>
#include <random>

#include "absl/strings/str_format.h"
#include "client/cpp/client.h"
#include "core/base/status_macros.h"
#include "core/wire/session_codec.h"
#include "server/flag_values.h"
#include "server/program/client_flags.h"

namespace batchwire {
namespace {

// Samples come from more than the CPU's caches hold, as real ones do.
constexpr size_t kSourceBytes = 64 * kMiB;
constexpr absl::Duration kLongestBatchWait = absl::Seconds(30);

struct Load {
  size_t producers = 2;
  size_t ranks = 1;
  size_t batch_size = 64;
  size_t sample_bytes = 150'528;
  bool is_ragged = false;
  absl::Duration time = absl::Seconds(10);
};

struct Tally {
  std::atomic<size_t> samples = 0;
  std::atomic<size_t> bytes = 0;
  std::atomic<size_t> batches = 0;
};

struct Figures {
  double samples_per_second = 0;
  double bytes_per_second = 0;
  double batches_per_second = 0;
  v1::SessionStatus status;
};

absl::Status Produce(const std::stop_token& stop, Producer& producer, const Load& load,
                     const std::vector<uint8_t>& source) {
  const Path path = {"bytes"};
  std::mt19937_64 random(producer.index());
  while (!stop.stop_requested()) {
    const size_t size = load.is_ragged ? 1 + random() % load.sample_bytes : load.sample_bytes;
    const uint8_t* bytes = source.data() + random() % (source.size() - size + 1);
    BW_RETURN_IF_ERROR(producer.Send(
        Sample().Add(path, DType::kUint8, {static_cast<int64_t>(size)}, bytes, size)));
  }
  return absl::OkStatus();
}

absl::Status Consume(const std::stop_token& stop, Consumer& consumer, Tally& tally) {
  while (!stop.stop_requested()) {
    BW_ASSIGN_OR_RETURN(const std::optional<Batch> batch, consumer.Next(kLongestBatchWait));
    if (!batch) return absl::AbortedError("someone else finished the session");
    tally.samples += batch->num_samples;
    tally.bytes += batch->outputs.front().tensor().size_bytes();
    ++tally.batches;
  }
  return absl::OkStatus();
}

// Keeps a session busy, with a thread for each member. Destroying it deletes the session.
class Traffic {
 public:
  Traffic(SessionHandle session, const Load& load)
      : session_(std::move(session)),
        load_(load),
        source_(std::max(kSourceBytes, load.sample_bytes), 1) {}
  ~Traffic() {
    for (std::jthread& thread : threads_) thread.request_stop();
    // If that fails, the server has gone, and the members' calls with it.
    session_.Delete().IgnoreError();
  }

  absl::Status Start() {
    for (uint32_t rank = 0; rank < load_.ranks; ++rank) {
      BW_ASSIGN_OR_RETURN(std::unique_ptr<Consumer> consumer, session_.OpenConsumer({rank}));
      threads_.emplace_back([this, consumer = std::move(consumer)](const std::stop_token& stop) {
        Note(Consume(stop, *consumer, tally_));
      });
    }
    for (uint32_t index = 0; index < load_.producers; ++index) {
      BW_ASSIGN_OR_RETURN(std::unique_ptr<Producer> producer, session_.OpenProducer({index}));
      threads_.emplace_back([this, producer = std::move(producer)](const std::stop_token& stop) {
        Note(Produce(stop, *producer, load_, source_));
      });
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Figures> Measure(absl::Duration time) {
    tally_.samples = tally_.bytes = tally_.batches = 0;
    const absl::Time start = absl::Now();
    {
      const MutexLock lock(mutex_);
      while (error_.ok() && mutex_.Wait(error_came_, start + time)) {
      }
      BW_RETURN_IF_ERROR(error_);
    }
    const double seconds = absl::ToDoubleSeconds(absl::Now() - start);
    Figures figures{tally_.samples / seconds, tally_.bytes / seconds, tally_.batches / seconds};
    BW_ASSIGN_OR_RETURN(figures.status, session_.Status());
    return figures;
  }

 private:
  void Note(const absl::Status& status) {
    const MutexLock lock(mutex_);
    error_.Update(status);
    error_came_.notify_all();
  }

  const SessionHandle session_;
  const Load& load_;
  const std::vector<uint8_t> source_;
  Tally tally_;
  Mutex mutex_;
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
  std::condition_variable error_came_;
  std::vector<std::jthread> threads_;
};

std::vector<CommandFlag> FlagsOf(Load& load) {
  return {
      {"producers", "2",
       [&](const char* text) { return ParseCount(text, kMaxMembers, load.producers); }},
      {"ranks", "1", [&](const char* text) { return ParseCount(text, kMaxMembers, load.ranks); }},
      {"batch-size", "64",
       [&](const char* text) { return ParseCount(text, kMaxSamples, load.batch_size); }},
      {"sample-size", "147KiB",
       [&](const char* text) {
         return ParseSize(text, load.sample_bytes) && load.sample_bytes > 0 &&
                load.sample_bytes <= kGiB;
       }},
      {"ragged", nullptr, [&](const char*) { return load.is_ragged = true; }},
      {"time", "10s", [&](const char* text) {
         return ParseDuration(text, load.time) && load.time > absl::ZeroDuration();
       }}};
}

}  // namespace

absl::Status Bench(absl::Span<char* const> arguments) {
  Load load;
  BW_ASSIGN_OR_RETURN(ClientFlags flags, ParseClientFlags(arguments, FlagsOf(load)));
  // Producers then keep their samples, as a job's do, but a server that goes is soon an error.
  flags.options.reconnect = absl::Seconds(1);
  Spec spec{.batch_size = load.batch_size};
  if (load.is_ragged) spec.strategy = {Pad{}};
  spec.producers = load.producers;
  spec.world_size = load.ranks;
  spec.tail = Tail::kDrop;
  const std::string name = absl::StrCat("bench-", absl::Hex(RandomId()));
  BW_ASSIGN_OR_RETURN(SessionHandle session,
                      Client(flags.address, flags.options).OpenSession(name, spec));
  Traffic traffic(std::move(session), load);
  BW_RETURN_IF_ERROR(traffic.Start());
  BW_RETURN_IF_ERROR(traffic.Measure(load.time / 4).status());
  BW_ASSIGN_OR_RETURN(const Figures figures, traffic.Measure(load.time));

  const uint64_t buffered = figures.status.buffered_bytes();
  std::cout
      << (flags.json
              ? absl::StrFormat(
                    R"({"samples_per_second":%.1f,"batches_per_second":%.3f,"bytes_per_second":%.0f,"buffered_bytes":%d})",
                    figures.samples_per_second, figures.batches_per_second,
                    figures.bytes_per_second, buffered)
              : absl::StrFormat(
                    "%.0f samples/s, %.1f batches/s, %.1f MB/s; the session held %d MiB",
                    figures.samples_per_second, figures.batches_per_second,
                    figures.bytes_per_second / 1e6, buffered / kMiB))
      << '\n';
  return absl::OkStatus();
}

std::string DescribeBenchFlags() {
  return R"(  --producers 2
  --ranks 1
      How many of each, all threads of this process.
  --batch-size 64
  --sample-size 147KiB
      The default is that of an image of 3 x 224 x 224 bytes.
  --ragged
      Samples have any size up to that, and are padded.
  --time 10s
      How long it measures, after a quarter of that to warm up.
)";
}

}  // namespace batchwire
