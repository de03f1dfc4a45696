#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <string>

namespace skewline::cli {

/// A bar on standard error, if that is a terminal. It is wiped at the end.
class Progress {
 public:
  Progress(int64_t total, std::string unit) : total_(total), unit_(std::move(unit)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (shown_ != start_) std::fputs("\r\x1b[K", stderr);
  }

  void show(int64_t done, std::string_view note = {}) {
    constexpr int64_t kWidth = 30;
    if (!is_on_terminal_ || Clock::now() - shown_ < std::chrono::milliseconds(100)) return;
    shown_ = Clock::now();
    const double rate = static_cast<double>(done) / std::chrono::duration<double>(shown_ - start_).count();
    fmt::print(stderr, "\r[{:<{}}] {} of {} {}, {:.1f} a second{}\x1b[K",
               std::string(done * kWidth / total_, '#'), kWidth, done, total_, unit_, rate, note);
  }

 private:
  using Clock = std::chrono::steady_clock;

  int64_t total_;
  std::string unit_;
  bool is_on_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
};

}  // namespace skewline::cli
