#include "device/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "device/cores.h"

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

ThreadPool::ThreadPool(int threads, const std::vector<int>& cores)
    : cores_(cores), shares_(std::max(threads, 1)) {
  start_helpers();
}

ThreadPool::~ThreadPool() { stop_helpers(); }

void ThreadPool::start_helpers() try {
  // A fork may have come in the middle of a job.
  stop_helpers();
  for (Share& share : shares_) share.unclaimed.store({0, 0});
  failed_ = stopping_ = false;
  for (int worker = 1; worker < size(); ++worker) {
    helpers_.emplace_back(
        [this, worker, own_cores = size() == std::ssize(cores_) ? std::vector{cores_[worker]} : cores_] {
          pin_this_thread(own_cores);
          help(worker);
        });
  }
} catch (...) {
  stop_helpers();
  throw;
}

void ThreadPool::stop_helpers() {
  if (helpers_.empty()) return;
  stopping_ = true;
  ++job_;
  job_.notify_all();
  helpers_.clear();
}

void ThreadPool::run(int64_t count, Task task) {
  if (count <= 1 || count > UINT32_MAX || size() == 1) {
    for (int64_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  if (helpers_.empty() || helpers_.front().is_lost()) start_helpers();
  task_ = &task;
  unfinished_.store(count, std::memory_order_relaxed);
  const auto border = [&](int worker) {
    return static_cast<uint32_t>(divide_up<int64_t>(count * worker, size()));
  };
  for (int worker = 0; worker < size(); ++worker)
    shares_[worker].unclaimed.store({border(worker), border(worker + 1)}, std::memory_order_release);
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
  const int64_t wanted = size() == 1 ? 1 : size() * kRangesPerThread;
  const int64_t length = round_up(divide_up(count, wanted), std::max<int64_t>(grain, 1));
  run(divide_up(count, length), [&](int64_t range, int worker) {
    task(range * length, std::min(count, (range + 1) * length), worker);
  });
}

int64_t ThreadPool::Share::claim(bool is_owner) {
  for (Range seen = unclaimed.load(std::memory_order_relaxed); seen.begin < seen.end;) {
    const Range rest = is_owner ? Range{seen.begin + 1, seen.end} : Range{seen.begin, seen.end - 1};
    if (unclaimed.compare_exchange_weak(seen, rest, std::memory_order_acquire, std::memory_order_relaxed))
      return is_owner ? seen.begin : rest.end;
  }
  return -1;
}

void ThreadPool::work(int worker) {
  int64_t done = 0;
  for (int step = 0; step < std::ssize(shares_); ++step) {
    Share& share = shares_[(worker + step) % shares_.size()];
    for (int64_t index = 0; (index = share.claim(step == 0)) >= 0; ++done) {
      try {
        (*task_)(index, worker);
      } catch (...) {
        if (!failed_.exchange(true)) failure_ = std::current_exception();
      }
    }
  }
  if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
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
