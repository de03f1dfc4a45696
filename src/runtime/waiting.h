#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace skewline {

/// Waits by yielding the core, for as long as that has been paying, and otherwise by sleeping. Where steps
/// are short, to yield is far cheaper than to be woken. Where they are long, a thread that yields to a lane
/// gets its core back only when that lane's time is up, and one that sleeps gets it when it is woken.
class Waiter {
 public:
  /// `sleep` returns once `is_ready` would be true.
  template <class Ready, class Sleep>
  void wait(Ready is_ready, Sleep sleep) {
    if (is_ready()) return;
    const Clock::time_point start = Clock::now();
    bool came = false;
    for (int turn = 0; turn < kYields && !came && was_short_.load(std::memory_order_relaxed); ++turn) {
      std::this_thread::yield();
      came = is_ready();
    }
    if (!came) sleep();
    was_short_.store(Clock::now() - start < kShortWait, std::memory_order_relaxed);
  }

  /// As `condition.wait(lock, is_ready)`. It stays awake for longer while `is_soon`.
  template <class Ready, class Soon>
  void wait(std::condition_variable& condition, std::unique_lock<std::mutex>& lock, Ready is_ready,
            Soon is_soon) {
    const auto poll = [&] {
      if (!lock.owns_lock() && !lock.try_lock()) return false;
      if (is_ready()) return true;
      lock.unlock();
      return false;
    };
    wait(poll, [&] {
      for (const Clock::time_point end = Clock::now() + kAwakeTime; is_soon() && Clock::now() < end;) {
        std::this_thread::yield();
        if (poll()) return;
      }
      lock.lock();
      condition.wait(lock, is_ready);
    });
  }

  template <class Ready>
  void wait(std::condition_variable& condition, std::unique_lock<std::mutex>& lock, Ready is_ready) {
    wait(condition, lock, is_ready, [] { return false; });
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int kYields = 64;
  static constexpr std::chrono::microseconds kShortWait{200};
  static constexpr std::chrono::milliseconds kAwakeTime{1};

  std::atomic<bool> was_short_ = true;
};

}  // namespace skewline
