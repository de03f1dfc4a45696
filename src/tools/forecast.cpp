#include "tools/forecast.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "compiler/assign_backends.h"
#include "planner/memory_plan.h"
#include "runtime/executable.h"

namespace skewline {
namespace {

/// On one thread.
using Seconds = std::unordered_map<const Node*, double>;

Seconds time_nodes(const Plan& plan, const std::vector<Datum>& inputs) {
  Trace trace;
  Executable executable(plan, trace, true);
  std::optional<Seconds> seconds;
  while (!(seconds = executable.take_measurements())) executable.pipeline().run(inputs);
  // ONNX Runtime times only a whole part.
  const CostModel costs(plan.sizes);
  for (const Part& part : plan.stages.front()) {
    if (!falls_back(part.front())) continue;
    double estimated = 0;
    for (const Node* node : part) estimated += costs.of(*node).seconds();
    const double scale = (*seconds)[part.front()] / estimated;
    for (const Node* node : part) (*seconds)[node] = costs.of(*node).seconds() * scale;
  }
  return *seconds;
}

/// For each rank, the more of what it sends and what it receives for one request.
std::vector<double> traffic(const Plan& plan) {
  const CostModel costs(plan.sizes);
  const Graph& graph = *plan.module->graph;
  std::vector<double> sent(plan.stages.size());
  std::vector<double> received(plan.stages.size());
  const auto follow = [&](const Value& value, int from) {
    std::set<int> takers;
    for (const Use& use : value.uses())
      takers.insert(graph.holder_of(use.node)->is_sink() ? 0 : graph.holder_of(use.node)->placement.stage);
    takers.erase(from);
    for (const int taker : takers) {
      sent[from] += costs.bytes(value);
      received[taker] += costs.bytes(value);
    }
  };
  for (const Value* input : graph.inputs()) follow(*input, 0);
  for (const Node* node : graph.nodes()) {
    for (const Value* output : node->outputs()) follow(*output, node->placement.stage);
  }
  std::ranges::transform(sent, received, sent.begin(), std::ranges::max);
  return sent;
}

}  // namespace

std::vector<Forecast> forecast(const Prepared& prepared, SessionOptions options,
                               const std::vector<Datum>& inputs, const std::vector<int>& counts,
                               double link) {
  if (given_stages(prepared.module) > 0)
    fail<OptionError>("a forecast makes its own cuts, and needs the whole model");
  options = {
      .threads = std::max(options.threads, 1), .backend = options.backend, .max_memory = options.max_memory};
  const Plan whole = make_plan(prepared, options, prepared.signature.sizes_of(inputs));
  Seconds seconds = time_nodes(whole, inputs);
  std::vector<Forecast> forecasts;
  for (const int count : counts) {
    DeviceLayout layout{std::vector(count, whole.layout.devices.front()), {}};
    for (int stage = 0; stage < count; ++stage) layout.device_of_stage.push_back(stage);
    const std::optional<Plan> plan = cut_for(whole, layout);
    if (!plan) continue;
    std::vector<double> computing(count);
    for (const Node* node : plan->module->graph->nodes())
      computing[node->placement.stage] += seconds[node] / options.threads;
    double bytes = 0;
    for (int stage = 0; stage < count; ++stage) bytes = std::max(bytes, resident_bytes(*plan, stage, 1));
    // Transfers overlap compute.
    const double slowest = std::ranges::max(computing);
    const double longest_transfer = std::ranges::max(traffic(*plan)) / link;
    forecasts.push_back({count, 1 / std::max(slowest, longest_transfer), bytes, longest_transfer > slowest});
  }
  return forecasts;
}

}  // namespace skewline
