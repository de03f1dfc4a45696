#pragma once

#include <fmt/base.h>
#include <unistd.h>

#include <condition_variable>
#include <thread>

namespace skewline::cli {

/// For work whose length is not known. Once it has taken a second, a terminal is shown for how long it has
/// run.
template <class Work>
auto while_showing(const char* activity, Work work) {
  const std::jthread ticker([activity](const std::stop_token& is_done) {
    if (isatty(STDERR_FILENO) == 0) return;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    int seconds = 0;
    while (!never.wait_for(lock, is_done, std::chrono::seconds(1), [&] { return is_done.stop_requested(); }))
      fmt::print(stderr, "\r{} for {} s", activity, ++seconds);
    if (seconds > 0) std::fputs("\r\x1b[K", stderr);
  });
  return work();
}

}  // namespace skewline::cli
