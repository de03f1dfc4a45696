#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <string>
#include <vector>

namespace skewline {

/// Which lane did which step of which request when. It records nothing until it is started.
class Trace {
 public:
  static constexpr size_t kMaxEvents = 1'000'000;

  struct Event {
    std::string lane;
    std::string step;
    int64_t request;
    /// In seconds since the trace was made.
    double begin;
    double end;
  };

  void start() { is_on_ = true; }

  /// Work that throws leaves no event.
  template <class Work>
  void time(const std::string& lane, const std::string& step, int64_t request, Work work) {
    if (!is_on_.load(std::memory_order_relaxed)) return work();
    const double begin = now();
    work();
    Event event{lane, step, request, begin, now()};
    const std::scoped_lock lock(mutex_);
    if (events_.size() < kMaxEvents) events_.push_back(std::move(event));
  }

  std::vector<Event> events() const {
    const std::scoped_lock lock(mutex_);
    return events_;
  }

 private:
  double now() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - origin_).count();
  }

  std::chrono::steady_clock::time_point origin_ = std::chrono::steady_clock::now();
  std::atomic<bool> is_on_ = false;
  mutable std::mutex mutex_;
  std::vector<Event> events_;
};

}  // namespace skewline
