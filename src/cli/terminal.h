#pragma once

#include <chrono>
#include <memory>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>

namespace indicators {
class ProgressBar;
}

// All that the commands show goes through here, since a model's names may hold codes that steer a terminal.
namespace skewline::cli {

/// To standard output.
void print(std::string_view lines);

/// To standard error, as a line that starts with the program's name.
void complain(std::string_view message);

/// A bar on standard error, if that is a terminal. It is wiped at the end.
class Progress {
 public:
  Progress(int64_t total, std::string unit);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(int64_t done, std::string_view note = {});

 private:
  using Clock = std::chrono::steady_clock;

  int64_t total_;
  std::string unit_;
  /// The bar draws a character at a time, which would flicker.
  std::ostringstream line_;
  std::unique_ptr<indicators::ProgressBar> bar_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
};

/// After a second, and until the thread is told to stop, a terminal is shown how long the activity has run.
std::jthread start_spinner(const char* activity);

/// For work whose length is not known.
template <class Work>
auto while_showing(const char* activity, Work work) {
  const std::jthread spinner = start_spinner(activity);
  return work();
}

}  // namespace skewline::cli
