#pragma once

#include <atomic>
#include <future>
#include <list>
#include <optional>
#include <vector>

#include "skewline/tensor.h"

namespace skewline {

/// A request's slots, and at its end its results.
using Values = std::vector<Datum>;

class Request {
 public:
  Request(Values given, int64_t number) : values(std::move(given)), number(number) {}

  /// Any step may ask, even one that runs beside another of this request.
  bool has_failed() const { return has_failed_.load(std::memory_order_acquire); }
  const std::exception_ptr& failure() const { return failure_; }

  /// Keeps the first failure. A null one changes nothing.
  void fail(const std::exception_ptr& failure) {
    if (!failure || has_failed()) return;
    failure_ = failure;
    has_failed_.store(true, std::memory_order_release);
  }

  /// Does `work` unless the request has failed, and fails it if that throws.
  template <class Work>
  void attempt(const Work& work) try {
    if (!has_failed()) work();
  } catch (...) {
    fail(std::current_exception());
  }

  Values values;
  /// The trace shows this.
  int64_t number;

 private:
  friend class Executor;

  std::exception_ptr failure_;
  std::atomic<bool> has_failed_ = false;
  std::optional<std::promise<Values>> result_;
  /// The values that it came with, where it may have to start again.
  Values given_;
};

/// The requests that go through the steps together.
using Iteration = std::list<Request>;

}  // namespace skewline
