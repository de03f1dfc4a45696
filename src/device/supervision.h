#pragma once

#include <optional>
#include <stop_token>
#include <vector>

#include "device/device.h"
#include "skewline/error.h"

namespace skewline {

/// What a caller wants of the programs that run on its own thread, as those of `Session::run` do unless the
/// session has stages, replicas, states or pinned cores.
struct Supervision {
  std::stop_token stop;
  /// If this is set, each kernel adds its time.
  std::optional<std::vector<KernelTime>> times;

  static Supervision& of_this_thread() {
    thread_local Supervision supervision;
    return supervision;
  }
};

/// Programs call this between kernels.
inline void throw_if_stopped() {
  if (Supervision::of_this_thread().stop.stop_requested()) throw Error("the request was stopped");
}

}  // namespace skewline
