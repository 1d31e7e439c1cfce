#pragma once

#include <memory>
#include <set>
#include <system_error>
#include <thread>

#include "core/base/mutex.h"

namespace batchwire {

// A thread for each call. `CallStream` has a Cancel that any thread may call. Thread-safe.
template <typename CallStream>
class CallThreads {
 public:
  CallThreads() = default;
  CallThreads(const CallThreads&) = delete;
  CallThreads& operator=(const CallThreads&) = delete;
  // Cancels the calls that are left, and waits for them.
  ~CallThreads() {
    const MutexLock lock(mutex_);
    for (CallStream* stream : streams_) stream->Cancel();
    while (!streams_.empty()) mutex_.Wait(calls_ended_);
  }

  // Runs `serve(*stream)`. If the system has no thread to give, only that call is cancelled.
  template <typename Serve>
  void Start(std::unique_ptr<CallStream> stream, Serve serve) {
    const MutexLock lock(mutex_);
    try {
      std::thread([this, serve, own = stream.get()] {
        serve(*own);
        const MutexLock lock(mutex_);
        streams_.erase(own);
        delete own;
        if (streams_.empty()) calls_ended_.notify_all();
      }).detach();
      streams_.insert(stream.release());
    } catch (const std::system_error&) {
      stream->Cancel();
    }
  }

  // Returns whether all calls had ended by `deadline`.
  bool AwaitEnd(absl::Time deadline) {
    const MutexLock lock(mutex_);
    while (!streams_.empty() && mutex_.Wait(calls_ended_, deadline)) {
    }
    return streams_.empty();
  }

 private:
  Mutex mutex_;
  std::condition_variable calls_ended_;
  std::set<CallStream*> streams_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace batchwire
