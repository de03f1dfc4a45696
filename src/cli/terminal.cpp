#include "cli/terminal.h"

#include <unistd.h>

#include <condition_variable>
#include <indicators/progress_bar.hpp>
#include <indicators/progress_spinner.hpp>

#include "base/fail.h"
#include "base/unicode.h"

namespace skewline::cli {
namespace {

namespace option = indicators::option;

bool shows_progress() { return isatty(STDERR_FILENO) != 0; }

void wipe_line() { std::fputs("\r\x1b[K", stderr); }

}  // namespace

void print(std::string_view lines) {
  if (std::fputs(printable(lines, "\n").c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    fail("cannot write to standard output: {}", last_system_error());
}

void complain(std::string_view message) {
  std::fprintf(stderr, "skewline: %s\n", printable(message, "\n\t").c_str());
}

Progress::Progress(int64_t total, std::string unit) : total_(total), unit_(std::move(unit)) {
  if (!shows_progress()) return;
  bar_ = std::make_unique<indicators::ProgressBar>(option::BarWidth{16}, option::MaxProgress{total},
                                                   option::ShowRemainingTime{true}, option::Stream{line_});
  // This starts its clock.
  bar_->set_progress(0);
}

Progress::~Progress() {
  if (shown_ != start_) wipe_line();
}

void Progress::show(int64_t done, std::string_view note) {
  // A full bar would end its line, and could not be wiped.
  if (!bar_ || done >= total_ || Clock::now() - shown_ < std::chrono::milliseconds(100)) return;
  shown_ = Clock::now();
  const double rate = static_cast<double>(done) / std::chrono::duration<double>(shown_ - start_).count();
  bar_->set_option(option::PostfixText{text("{} of {} {}, {:.1f}/s{}", done, total_, unit_, rate, note)});
  line_.str("");
  bar_->set_progress(done);
  std::fputs(line_.str().c_str(), stderr);
}

std::jthread start_spinner(const char* activity) {
  if (!shows_progress()) return {};
  return std::jthread([activity](const std::stop_token& is_done) {
    indicators::ProgressSpinner spinner(option::SpinnerStates{std::vector<std::string>{"|", "/", "-", "\\"}},
                                        option::ShowPercentage{false}, option::Stream{std::cerr});
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    int seconds = 0;
    while (
        !never.wait_for(lock, is_done, std::chrono::seconds(1), [&] { return is_done.stop_requested(); })) {
      spinner.set_option(option::PrefixText{text("\r{} for {} s ", activity, ++seconds)});
      spinner.print_progress();
    }
    if (seconds > 0) wipe_line();
  });
}

}  // namespace skewline::cli
