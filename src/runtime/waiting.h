#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace skewline {

/// Gives the core to other threads for a moment, and returns whether `is_ready` came true meanwhile. Where
/// steps are short, that is far cheaper than to sleep and be woken.
template <class Ready>
bool yield_until(Ready is_ready) {
  constexpr int kYields = 64;
  for (int turn = 0; turn < kYields; ++turn) {
    if (is_ready()) return true;
    std::this_thread::yield();
  }
  return false;
}

/// `condition.wait(lock, is_ready)`, after yielding.
template <class Ready>
void await(std::condition_variable& condition, std::unique_lock<std::mutex>& lock, Ready is_ready) {
  const bool came = yield_until([&] {
    if (!lock.owns_lock() && !lock.try_lock()) return false;
    if (is_ready()) return true;
    lock.unlock();
    return false;
  });
  if (came) return;
  lock.lock();
  condition.wait(lock, is_ready);
}

}  // namespace skewline
