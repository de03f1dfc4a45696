#pragma once

#include <list>

#include "device/thread.h"
#include "formats/compiled/container.h"

namespace skewline::compiled {

/// Checks the weights of a file on other threads, while this one reads the graph and plans it. That also maps
/// the pages that the first request needs.
class BackgroundCheck {
 public:
  BackgroundCheck(std::shared_ptr<const Container> container, std::span<const Extent> extents, int helpers);
  BackgroundCheck(const BackgroundCheck&) = delete;
  BackgroundCheck& operator=(const BackgroundCheck&) = delete;
  ~BackgroundCheck() { next_ = pieces_.size(); }

  /// Helps with what is left. Throws if anything is damaged.
  void finish();

 private:
  void work();

  std::shared_ptr<const Container> container_;
  std::vector<size_t> pieces_;
  std::atomic<size_t> next_ = 0;
  std::list<Thread> helpers_;
};

}  // namespace skewline::compiled
