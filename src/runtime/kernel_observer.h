#pragma once

namespace skewline {

class Node;

/// Hears how long the kernels of the first replica take. Each stage calls it from its own lane.
class KernelObserver {
 public:
  virtual ~KernelObserver() = default;

  virtual bool wants_more(int stage) const = 0;
  /// `seconds` are as if on one thread.
  virtual void observe(int stage, const Node& node, double seconds) = 0;
  virtual void end_request(int stage) = 0;
};

}  // namespace skewline
