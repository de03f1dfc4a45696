#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/cores.h"

namespace skewline {
namespace {

// Longer than the serial steps of a model and the gap between back-to-back requests.
constexpr std::chrono::microseconds kSpinTime{1000};
constexpr int kSpinsPerYield = 256;
constexpr int64_t kRangesPerThread = 4;

/// Spins a little, then yields, in case the awaited thread needs this very core.
template <class Done>
bool spin_briefly(Done done) {
  for (int spin = 0; spin < kSpinsPerYield; ++spin) {
    if (done()) return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads, const std::vector<int>& cores) {
  for (int worker = 1; worker < threads; ++worker) {
    std::vector<int> own_core = cores;
    if (threads == std::ssize(cores)) own_core = {cores[worker]};
    helpers_.emplace_back([this, worker, own_core] {
      pin_this_thread(own_core);
      help(worker);
    });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++job_;
  job_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(int64_t count, Task task) {
  if (count <= 1 || helpers_.empty()) {
    for (int64_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  task_ = &task;
  count_ = count;
  unfinished_.store(count, std::memory_order_relaxed);
  unclaimed_.store(count, std::memory_order_release);
  parked_.store(false, std::memory_order_relaxed);
  ++job_;
  job_.notify_all();
  work(0);
  while (!spin_briefly([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
  }
  if (failed_.load(std::memory_order_relaxed)) {
    failed_ = false;
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }
}

void ThreadPool::run_ranges(int64_t count, int64_t grain, RangeTask task) {
  if (count <= 0) return;
  const int64_t wanted = helpers_.empty() ? 1 : size() * kRangesPerThread;
  const int64_t length = round_up(divide_up(count, wanted), std::max<int64_t>(grain, 1));
  run(divide_up(count, length), [&](int64_t range, int worker) {
    task(range * length, std::min(count, (range + 1) * length), worker);
  });
}

void ThreadPool::work(int worker) {
  for (int64_t left = 0; (left = unclaimed_.fetch_sub(1, std::memory_order_acquire)) > 0;) {
    try {
      (*task_)(count_ - left, worker);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    unfinished_.fetch_sub(1, std::memory_order_release);
  }
}

void ThreadPool::await_job(uint32_t seen) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!parked_.load(std::memory_order_relaxed) && std::chrono::steady_clock::now() < deadline) {
    if (spin_briefly([&] { return job_.load(std::memory_order_relaxed) != seen; })) return;
  }
  job_.wait(seen);
}

void ThreadPool::help(int worker) {
  for (uint32_t seen = 0;;) {
    await_job(seen);
    seen = job_.load();
    if (stopping_) return;
    work(worker);
  }
}

}  // namespace skewline
