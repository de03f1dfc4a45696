#pragma once

#include <pthread.h>

#include <functional>

#include "base/fork.h"

namespace skewline {

/// A thread that is joined when it is destroyed. Unlike std::thread, it has a stack of a known size whatever
/// the process's limit, and a forked child, to which it did not pass, can destroy it.
class Thread {
 public:
  /// Throws an Error if the system refuses. `work` must not throw.
  explicit Thread(std::function<void()> work);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

  /// Tells whether the thread was left behind in the process that this one was forked from.
  bool is_lost() const { return process_.is_inherited(); }

 private:
  std::function<void()> work_;
  ProcessMark process_;
  pthread_t handle_{};
};

}  // namespace skewline
