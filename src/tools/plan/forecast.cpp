#include "tools/plan/forecast.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "measure/measured_plan.h"
#include "measure/node_timer.h"
#include "planner/memory_plan.h"

namespace skewline {
namespace {

/// For each rank, the more of what it sends and what it receives for one request.
std::vector<double> traffic(const Mapping& mapping) {
  const CostModel costs = mapping.costs();
  const Graph& graph = mapping.graph();
  std::vector<double> sent(mapping.stages.size());
  std::vector<double> received(mapping.stages.size());
  const auto follow = [&](const Value& value, int from) {
    std::set<int> takers;
    for (const Use& use : value.uses())
      takers.insert(graph.holder_of(use.node)->is_sink() ? 0 : mapping.stage_of(*graph.holder_of(use.node)));
    takers.erase(from);
    for (const int taker : takers) {
      sent[from] += costs.bytes(value);
      received[taker] += costs.bytes(value);
    }
  };
  for (const Value* input : graph.inputs()) follow(*input, 0);
  for (const Node* node : graph.nodes()) {
    for (const Value* output : node->outputs()) follow(*output, mapping.stage_of(*node));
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
  const ExecutionPlan whole = plan_for_sample(prepared, options, inputs, lay_out_devices(prepared, options));
  NodeSeconds seconds = time_nodes(whole, inputs);
  std::vector<Forecast> forecasts;
  for (const int count : counts) {
    DeviceLayout layout{std::vector(count, whole.mapping.layout.devices.front()), {}};
    for (int stage = 0; stage < count; ++stage) layout.device_of_stage.push_back(stage);
    const std::optional<Mapping> mapping = remap(whole.mapping, layout);
    if (!mapping) continue;
    std::vector<double> computing(count);
    for (const Node* node : mapping->graph().nodes())
      computing[mapping->stage_of(*node)] += seconds[node] / options.threads;
    double bytes = 0;
    for (int stage = 0; stage < count; ++stage) bytes = std::max(bytes, resident_bytes(*mapping, stage, 1));
    // Transfers overlap compute.
    const double slowest = std::ranges::max(computing);
    const double longest_transfer = std::ranges::max(traffic(*mapping)) / link;
    forecasts.push_back({count, 1 / std::max(slowest, longest_transfer), bytes, longest_transfer > slowest});
  }
  return forecasts;
}

}  // namespace skewline
