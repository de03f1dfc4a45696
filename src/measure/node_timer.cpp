#include "measure/node_timer.h"

#include <algorithm>

#include "compiler/assign_backends.h"
#include "runtime/executable.h"

namespace skewline {

std::optional<NodeSeconds> NodeTimer::medians() const {
  if (std::ranges::any_of(stages_, [](const Stage& stage) { return stage.requests < kRequests; }))
    return std::nullopt;
  NodeSeconds seconds;
  for (const Stage& stage : stages_) {
    for (auto [node, samples] : stage.samples) {
      std::ranges::sort(samples);
      seconds[node] = samples[samples.size() / 2];
    }
  }
  return seconds;
}

void NodeTimer::restart() {
  for (Stage& stage : stages_) {
    stage.samples.clear();
    stage.requests = 0;
  }
}

NodeSeconds time_nodes(const ExecutionPlan& plan, const Values& inputs) {
  Trace trace;
  const auto timer = std::make_shared<NodeTimer>(plan.mapping.stages.size());
  Executable executable(plan, trace, {.observer = timer});
  std::optional<NodeSeconds> seconds;
  while (!(seconds = timer->medians())) executable.run(inputs);
  // ONNX Runtime times only a whole part, whose time its nodes share by their estimates.
  const CostModel costs = plan.mapping.costs();
  for (const std::vector<Part>& parts : plan.mapping.stages) {
    for (const Part& part : parts) {
      if (!falls_back(part.front())) continue;
      double estimated = 0;
      for (const Node* node : part) estimated += costs.of(*node).seconds();
      const double scale = (*seconds)[part.front()] / estimated;
      for (const Node* node : part) (*seconds)[node] = costs.of(*node).seconds() * scale;
    }
  }
  return *seconds;
}

}  // namespace skewline
