#pragma once

#include <array>
#include <deque>

#include "backends/backend.h"
#include "planner/execution_plan.h"

namespace skewline {

using OwnBackends = std::vector<std::shared_ptr<const Backend>>;

/// A plan's devices, and a program for each of its calls in each replica.
class Programs {
 public:
  /// Compiles all but the streamed calls. The plan must outlive it. If the plan has a budget, that limit is
  /// put on `budget`, or without one on a budget of its own.
  Programs(const ExecutionPlan& plan, std::shared_ptr<MemoryBudget> budget, OwnBackends own = {});

  std::deque<Device>& devices() { return devices_; }
  Device& device_of(size_t replica, const Step& step) {
    return devices_[plan_.mapping.layout.device_of(replica, step.stage)];
  }

  Program& resident(size_t replica, size_t step, size_t call) { return *resident_[replica][step][call]; }

  /// Compiles a streamed step's program for one iteration. A failure waits for `take`.
  void load(size_t step, int64_t iteration);
  /// Hands over what `load` left, if it was called.
  std::unique_ptr<Program> take(size_t step, int64_t iteration);
  void drop_loaded();

 private:
  struct Loaded {
    std::unique_ptr<Program> program;
    std::exception_ptr failure;
  };

  const Backend& backend_for(const Node& node) const;
  std::unique_ptr<Program> compile(size_t replica, const Step& step, const Call& call);

  const ExecutionPlan& plan_;
  OwnBackends own_backends_;
  std::deque<Device> devices_;
  /// By replica, step and call.
  std::vector<std::vector<std::vector<std::unique_ptr<Program>>>> resident_;
  /// By step, a ring over the iterations.
  std::vector<std::array<Loaded, WeightPrefetch::kLivePieces>> loaded_;
};

}  // namespace skewline
