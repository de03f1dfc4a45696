#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <list>
#include <vector>

#include "base/function_ref.h"
#include "base/memory.h"
#include "device/thread.h"

namespace skewline {

/// Fork and join for the kernels of one device. One thread at a time may give it work, and that
/// thread works too, as worker 0. Each worker starts on a run of tasks of its own, so that
/// neighbouring data stay in its cache from kernel to kernel, and then takes from the ends of the others'
/// runs. In a forked child, it starts new workers when it is first given work.
class ThreadPool {
 public:
  using Task = FunctionRef<void(int64_t task, int worker)>;
  using RangeTask = FunctionRef<void(int64_t begin, int64_t end, int worker)>;

  /// Workers stay on `cores`, if any are given; with one for each, worker i stays on cores[i]. Throws if
  /// a thread cannot start.
  explicit ThreadPool(int threads, const std::vector<int>& cores = {});
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  /// Runs tasks 0 to count - 1, and rethrows the first exception.
  void run(int64_t count, Task task);

  /// Covers [0, count) with ranges that are multiples of `grain`, the least that is worth a task.
  void run_ranges(int64_t count, int64_t grain, RangeTask task);

  /// Sends the helpers to sleep now. Left alone, they spin briefly in case more work comes.
  void park() { parked_.store(true, std::memory_order_relaxed); }

 private:
  void start_helpers();
  void stop_helpers();
  void help(int worker);
  void work(int worker);
  void await_job(uint32_t seen);

  /// A worker's unclaimed tasks. A claim holds the job open, so only then are the other fields safe to read.
  struct alignas(kCacheLine) Share {
    struct alignas(8) Range {
      uint32_t begin;
      uint32_t end;
    };
    std::atomic<Range> unclaimed;

    /// Negative if there is none.
    int64_t claim(bool is_owner);
  };

  std::vector<int> cores_;
  std::vector<Share> shares_;
  alignas(kCacheLine) std::atomic<int64_t> unfinished_{0};
  const Task* task_ = nullptr;
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;

  alignas(kCacheLine) std::atomic<uint32_t> job_{0};
  std::atomic<bool> parked_{true};
  std::atomic<bool> stopping_{false};
  std::list<Thread> helpers_;
};

}  // namespace skewline
