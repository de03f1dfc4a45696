#pragma once

#include <atomic>
#include <deque>

#include "planner/planner.h"
#include "runtime/kernel_observer.h"
#include "runtime/request.h"

namespace skewline {

/// Times the kernels of each stage on a few requests.
class NodeTimer final : public KernelObserver {
 public:
  explicit NodeTimer(size_t stages) : stages_(stages) {}

  bool wants_more(int stage) const override { return stages_[stage].requests < kRequests; }
  void observe(int stage, const Node& node, double seconds) override {
    stages_[stage].samples[&node].push_back(seconds);
  }
  void end_request(int stage) override { ++stages_[stage].requests; }

  /// Gives nothing while a stage wants more. Any thread may ask.
  std::optional<NodeSeconds> medians() const;
  /// Forgets the times, and takes new ones. No stage may want more.
  void restart();

 private:
  static constexpr int kRequests = 9;

  struct Stage {
    std::atomic<int> requests = 0;
    std::unordered_map<const Node*, std::vector<double>> samples;
  };

  std::deque<Stage> stages_;
};

/// Runs a plan on `inputs` until each node has its time.
NodeSeconds time_nodes(const ExecutionPlan& plan, const Values& inputs);

}  // namespace skewline
