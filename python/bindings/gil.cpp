#include "gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>

namespace skewline::python {
namespace {

std::atomic<int> native_calls = 0;

/// The threads that were in those calls do not exist in a forked child.
const int kForgetsAtFork = pthread_atfork(nullptr, nullptr, [] { native_calls = 0; });

}  // namespace

GilRelease::GilRelease() { release(); }
GilRelease::~GilRelease() { acquire(); }

void GilRelease::release() {
  ++native_calls;
  state_ = PyEval_SaveThread();
}

void GilRelease::acquire() {
  --native_calls;
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    for (;;) pause();
  }
}

void await_native_calls() {
  while (native_calls > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace skewline::python
