#include "measure/cut_review.h"

namespace skewline {

std::optional<ExecutionPlan> CutReview::before_request(const ExecutionPlan& running) {
  constexpr int64_t kGrowth = 4;
  // New programs start on cold memory, and the pipeline fills again.
  constexpr double kRequestsLostByMoving = 4;
  const int64_t earlier = requests_++;
  if (next_review_) {
    if (earlier < *next_review_) return std::nullopt;
    timer_->restart();
    next_review_.reset();
  }
  const std::optional<NodeSeconds> seconds = timer_->medians();
  if (!seconds) return std::nullopt;
  next_review_ = kGrowth * earlier;
  // The move must pay for itself within as many requests again.
  return recut(running, *seconds, kRequestsLostByMoving / static_cast<double>(earlier));
}

}  // namespace skewline
