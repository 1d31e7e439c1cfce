// Prints the samples a second that named sessions deliver in all, with a thread for each member:
// `scale_bench image|tabular|tokens ADDRESS SECONDS SESSIONS PRODUCERS RANKS`.

#include <sys/resource.h>

#include <iostream>
#include <random>

#include "client/cpp/client.h"

namespace batchwire {
namespace {

constexpr size_t kPoolBytes = 128 * kMiB;
constexpr int64_t kRowsPerCall = 256;

Spec SpecOf(const std::string& workload) {
  if (workload == "tokens") return {.strategy = {Pad{.mask = "mask"}}, .batch_size = 64};
  return {.batch_size = workload == "image" ? 64 : 1024};
}

void Produce(const std::stop_token& stop, const std::string& workload,
             const std::vector<uint8_t>& pool, size_t seed, Producer& producer) {
  const std::array<Path, 4> paths = {{{"a"}, {"b"}, {"c"}, {"d"}}};
  std::mt19937 random(seed);
  std::lognormal_distribution<double> lengths(5.5, 0.8);
  absl::Status status;
  for (size_t at = random() % kPoolBytes; status.ok() && !stop.stop_requested();) {
    const auto add = [&](Sample& sample, size_t path, DType dtype, ShapeView shape) {
      const size_t bytes = NumElements(shape) * ElementSize(dtype);
      at = (at + bytes <= kPoolBytes ? at : 0) + bytes;
      sample.Add(paths[path], dtype, shape, pool.data() + at - bytes, bytes);
    };
    Sample sample;
    if (workload == "tabular") {
      add(sample, 0, DType::kFloat32, {kRowsPerCall, 13});
      add(sample, 1, DType::kInt64, {kRowsPerCall, 26});
      for (const size_t path : {2, 3}) add(sample, path, DType::kFloat64, {kRowsPerCall});
    } else if (workload == "image") {
      add(sample, 0, DType::kUint8, {3, 224, 224});
      add(sample, 1, DType::kInt64, {});
    } else {
      const auto length = static_cast<int64_t>(std::clamp(lengths(random), 8.0, 2048.0));
      for (const size_t path : {0, 1}) add(sample, path, DType::kInt64, {length});
    }
    status = workload == "tabular" ? producer.SendMany(sample) : producer.Send(sample);
  }
}

void Consume(Consumer& consumer, std::atomic<size_t>& count) {
  while (const std::optional<Batch> batch = consumer.Next().value_or(std::nullopt)) {
    const absl::string_view bytes = batch->outputs[0].tensor().bytes();
    for (size_t at = 0; at < bytes.size(); at += 4096) {
      if (bytes[at] > 1) std::abort();
    }
    count += batch->num_samples;
  }
}

// Those of hundreds of members take seconds to fill, with pages that are all fresh.
void AwaitFullBuffers() {
  rusage usage{};
  for (int64_t before = -1; usage.ru_maxrss > before + before / 100;
       getrusage(RUSAGE_SELF, &usage)) {
    before = usage.ru_maxrss;
    absl::SleepFor(absl::Seconds(1));
  }
}

double Measure(const std::string& workload, const Client& client, absl::Duration duration,
               uint32_t num_sessions, const Spec& spec) {
  const std::vector<uint8_t> pool(kPoolBytes, 1);
  std::vector<SessionHandle> sessions;
  std::vector<std::unique_ptr<Producer>> producers;
  std::vector<std::unique_ptr<Consumer>> consumers;
  while (sessions.size() < num_sessions) {
    const SessionHandle& session =
        sessions.emplace_back(client.OpenSession(std::to_string(sessions.size()), spec).value());
    for (uint32_t i = 0; i < spec.producers; ++i)
      producers.push_back(session.OpenProducer({i}).value());
    for (uint32_t i = 0; i < spec.world_size; ++i)
      consumers.push_back(session.OpenConsumer({i}).value());
  }
  std::atomic<size_t> count = 0;
  std::vector<std::jthread> threads;
  threads.reserve(producers.size() + consumers.size());
  for (const auto& consumer : consumers)
    threads.emplace_back(Consume, std::ref(*consumer), std::ref(count));
  for (const auto& producer : producers)
    threads.emplace_back(Produce, workload, std::cref(pool), threads.size(), std::ref(*producer));

  AwaitFullBuffers();
  const absl::Time start = absl::Now();
  const size_t before = count;
  absl::SleepFor(duration);
  const double rate =
      static_cast<double>(count - before) / absl::ToDoubleSeconds(absl::Now() - start);
  for (std::jthread& thread : threads) thread.request_stop();
  for (const SessionHandle& session : sessions) {
    if (session.Status().value().state() != v1::SessionStatus::STATE_RUNNING ||
        !session.Delete().ok())
      std::abort();
  }
  return rate;
}

}  // namespace
}  // namespace batchwire

int main(int argc, char** argv) {
  if (argc != 7) return 2;
  batchwire::Spec spec = batchwire::SpecOf(argv[1]);
  spec.producers = std::stoi(argv[5]);
  spec.world_size = std::stoi(argv[6]);
  std::cout << batchwire::Measure(argv[1], batchwire::Client(argv[2]),
                                  absl::Seconds(std::stod(argv[3])), std::stoi(argv[4]), spec)
            << '\n';
}
