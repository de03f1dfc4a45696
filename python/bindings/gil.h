#pragma once

#include <Python.h>

// Python ends a daemon thread by unwinding it when it next asks for the GIL, which would abort the process in
// the middle of our frames. These guards let such a thread sleep for ever instead.
namespace skewline::python {

/// Lets other threads have the GIL for as long as it lives.
class GilRelease {
 public:
  GilRelease();
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease();

  /// Takes the GIL back for a callback.
  class Pause {
   public:
    explicit Pause(GilRelease& release) : release_(release) { release_.acquire(); }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { release_.release(); }

   private:
    GilRelease& release_;
  };

 private:
  void acquire();
  void release();

  PyThreadState* state_ = nullptr;
};

/// Waits until no thread is in our code without the GIL. The libraries' statics go soon after Python has
/// ended.
void await_native_calls();

}  // namespace skewline::python
