#include "core/base/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

#include "core/base/mutex.h"

namespace batchwire {
namespace {

// Copying saturates memory bandwidth with few threads.
std::atomic<int> most_threads = 8;

// A batch often has several jobs in a row, and a helper that slept would be late for each.
constexpr auto kLingering = std::chrono::microseconds(50);

struct Job {
  void Work() {
    for (size_t i = next++; i < count; i = next++) {
      task(i);
      ++done;
    }
  }

  const size_t count;
  // Dangles once all are done, when a late helper finds nothing to call it with.
  const absl::FunctionRef<void(size_t)> task;
  std::atomic<size_t> next = 0;
  std::atomic<size_t> done = 0;
};

class Helpers {
 public:
  static Helpers& Get() {
    static std::atomic<Helpers*> instance = nullptr;
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
    if (Helpers* existing = instance) return *existing;
    auto fresh = std::make_unique<Helpers>();
    Helpers* winner = nullptr;
    if (!instance.compare_exchange_strong(winner, fresh.get())) return *winner;
    fresh->Start();
    return *fresh.release();
  }

  // Helpers move on to the newest job when they finish their own.
  void Offer(std::shared_ptr<Job> job) {
    const MutexLock lock(mutex_);
    job_ = std::move(job);
    ++num_offers_;
    offered_.notify_all();
  }

 private:
  void Start() {
    cpu_set_t cpus{};
    sched_getaffinity(0, sizeof(cpus), &cpus);
    for (int i = 1; i < std::min(CPU_COUNT(&cpus), most_threads.load()); ++i) {
      std::thread([this] { Serve(); }).detach();
    }
  }

  [[noreturn]] void Serve() {
    std::shared_ptr<Job> job;
    while (true) {
      size_t num_seen = 0;
      {
        const MutexLock lock(mutex_);
        while (job_ == job) mutex_.Wait(offered_);
        job = job_;
        num_seen = num_offers_;
      }
      job->Work();
      const auto until = std::chrono::steady_clock::now() + kLingering;
      while (num_offers_ == num_seen && std::chrono::steady_clock::now() < until)
        std::this_thread::yield();
    }
  }

  Mutex mutex_;
  std::condition_variable offered_;
  std::atomic<size_t> num_offers_ = 0;
  std::shared_ptr<Job> job_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

void ForgoHelperThreads() { most_threads = 1; }

void ParallelFor(size_t count, size_t bytes, absl::FunctionRef<void(size_t)> task) {
  if (bytes < kLeastParallelBytes) {
    for (size_t i = 0; i < count; ++i) task(i);
    return;
  }
  const std::shared_ptr<Job> job(new Job{count, task});
  Helpers::Get().Offer(job);
  job->Work();
  // What remains is at most one short task per helper: less than it takes to sleep and wake.
  while (job->done < count) std::this_thread::yield();
}

}  // namespace batchwire
