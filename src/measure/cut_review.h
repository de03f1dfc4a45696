#pragma once

#include "measure/node_timer.h"

namespace skewline {

/// Decides when a running pipeline is timed, and whether its cuts move. Reviews come at growing intervals, so
/// they cost next to nothing, and neither a warm-up on other sizes nor a core's slow moment decides for good.
class CutReview {
 public:
  explicit CutReview(size_t stages) : timer_(std::make_shared<NodeTimer>(stages)) {}

  /// The running plan must report to this, and no other.
  const std::shared_ptr<NodeTimer>& timer() const { return timer_; }

  /// To be called before each request. Gives a plan that should replace the running one.
  std::optional<ExecutionPlan> before_request(const ExecutionPlan& running);

 private:
  std::shared_ptr<NodeTimer> timer_;
  int64_t requests_ = 0;
  /// It has no value while the timer runs.
  std::optional<int64_t> next_review_;
};

}  // namespace skewline
