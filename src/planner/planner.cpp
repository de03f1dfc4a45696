#include "planner/planner.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "compiler/assign_backends.h"
#include "device/cores.h"
#include "ops/op_info.h"
#include "partition/dataflow/balance.h"
#include "partition/quantized_groups.h"
#include "planner/inference_steps.h"
#include "planner/memory_plan.h"
#include "planner/runner_layout.h"

namespace skewline {
namespace {

bool leaves_layout_open(const SessionOptions& options) {
  return options.devices.empty() && options.stages <= 1 && options.replicas == 0;
}

double fallback_weight_bytes(const Mapping& mapping) {
  std::vector<Node*> nodes = mapping.graph().nodes();
  std::erase_if(nodes, [](const Node* node) { return !falls_back(node); });
  const CostModel costs({});
  double bytes = 0;
  for (const Dataflow::Tensor& tensor : GraphFlow(nodes, costs).flow.tensors)
    bytes += tensor.is_weight ? tensor.bytes : 0;
  return bytes;
}

double heaviest_load(const Dataflow& flow, const std::vector<int>& stages,
                     const std::vector<double>& speeds) {
  std::vector<double> loads(speeds.size());
  for (size_t node = 0; node < stages.size(); ++node)
    loads[stages[node]] += flow.nodes[node].cost / speeds[stages[node]];
  return std::ranges::max(loads);
}

std::string why_this_layout(const DeviceLayout& layout, const SessionOptions& options) {
  if (leaves_layout_open(options)) return "a lone request is fastest with all threads in one stage";
  const std::vector<double> speeds = layout.speeds();
  if (options.stages > 0 || options.devices.empty() || speeds.size() == 1) return "the options ask for it";
  if (std::ranges::count(speeds, speeds.front()) == std::ssize(speeds))
    return "each device that the options name is a stage";
  const double all = std::reduce(speeds.begin(), speeds.end());
  return text("the devices differ, so each is a stage, with a share of the work that follows its speed ({})",
              join(speeds, [&](double speed) { return text("{:.0f}%", 100 * speed / all); }));
}

/// Where there is no room for replicas, stages keep threads from waiting for each other too, and hold each
/// weight once. This gives the mapping with the most stages that is even enough to gain from that, and fits.
std::optional<Mapping> in_stages(const Mapping& mapping, int threads, int64_t budget) {
  // Threads that share each kernel lose about as much in waiting.
  constexpr double kMostUnevenness = 1.1;
  const CostModel costs = mapping.costs();
  const Dataflow flow = GraphFlow(mapping.graph().nodes(), costs).flow;
  const double even = heaviest_load(flow, mapping.stage_of_node, {static_cast<double>(threads)});
  for (int stages = threads; stages > 1; stages /= 2) {
    std::optional<Mapping> staged =
        remap(mapping, lay_out_devices({.stages = stages, .threads = threads}, allowed_cores()));
    if (!staged ||
        heaviest_load(flow, staged->stage_of_node, staged->layout.speeds()) > kMostUnevenness * even ||
        (budget > 0 && resident_bytes(*staged, 1) > static_cast<double>(budget)))
      continue;
    fit_into_memory(*staged, budget);
    return staged;
  }
  return std::nullopt;
}

/// Why the requests of a stream cannot run side by side. Empty if they can.
std::string why_one_at_a_time(const Mapping& mapping, const SessionOptions& options) {
  if (mapping.layout.devices.front().threads == 1) return "there is one thread";
  if (!mapping.carries.empty())
    return "each request waits for the state of the one before, so all threads work on one";
  if (mapping.streaming) return "requests share each load of weights, so all threads work on one";
  if (options.max_memory > 0 && has_unknown_sizes(mapping))
    return "a request may need all the memory, since some sizes follow from its values";
  bool is_random = false;
  mapping.graph().for_each_node([&](const Node& node) { is_random = is_random || draws_from_a_seed(node); });
  return is_random ? "replicas would all draw the same seeded numbers" : "";
}

}  // namespace

DeviceLayout lay_out_devices(const Prepared& prepared, const SessionOptions& options) {
  if (auto layout = lay_out_beside_runners(prepared.module, options)) return std::move(*layout);
  return lay_out_devices(options, allowed_cores(), given_stages(prepared.module));
}

ExecutionPlan make_plan(const Prepared& prepared, const SessionOptions& options, const NamedSizes& sizes,
                        std::optional<DeviceLayout> layout, const CostSource& costs) {
  Mapping mapping = map_onto(prepared, layout ? std::move(*layout) : lay_out_devices(prepared, options),
                             options.backend, sizes, costs);
  mapping.reason =
      given_stages(prepared.module) > 0 ? "each part is a stage" : why_this_layout(mapping.layout, options);
  fit_into_memory(mapping, options.max_memory);
  return schedule_stages(std::move(mapping));
}

ExecutionPlan for_throughput(const ExecutionPlan& plan, const SessionOptions& options) {
  constexpr double kMaxCopiedBytes = 1 << 30;
  if (!leaves_layout_open(options) || plan.mapping.stages.size() > 1) return plan;
  Mapping mapping = plan.mapping;
  const int threads = mapping.layout.devices.front().threads;
  mapping.reason = why_one_at_a_time(mapping, options);
  if (!mapping.reason.empty()) return schedule_stages(std::move(mapping));

  const double copy = fallback_weight_bytes(mapping);
  const bool has_budget = options.max_memory > 0;
  if (has_budget &&
      resident_bytes(mapping, threads) + 2 * threads * copy > static_cast<double>(options.max_memory)) {
    mapping.reason = "replicas would not fit into the memory";
  } else if (threads * copy > kMaxCopiedBytes) {
    mapping.reason = text("replicas would hold {} in ONNX Runtime, which cannot share weights",
                          show_bytes(threads * copy));
  } else {
    mapping.layout = lay_out_devices({.threads = threads, .replicas = threads}, allowed_cores());
    mapping.reason =
        "on shared memory, a replica for each thread never waits for another, and they share their weights";
    return schedule_stages(std::move(mapping));
  }
  // Lone requests keep their own plan, so ONNX Runtime holds its weights once more, and packs them too.
  const int64_t room = has_budget ? options.max_memory - static_cast<int64_t>(2 * copy) : 0;
  const bool has_room = has_budget ? room > 0 : copy <= kMaxCopiedBytes;
  if (std::optional<Mapping> staged = has_room ? in_stages(mapping, threads, room) : std::nullopt) {
    staged->reason += ", but stages hold each weight once, and keep the threads as busy";
    return schedule_stages(std::move(*staged));
  }
  return schedule_stages(std::move(mapping));
}

std::optional<ExecutionPlan> recut(const ExecutionPlan& plan, const NodeSeconds& seconds, double least_gain) {
  constexpr double kClearGain = 0.03;
  const std::vector<Node*> nodes = plan.mapping.graph().nodes();
  const CostModel costs = plan.mapping.costs();
  Dataflow flow = GraphFlow(nodes, costs).flow;
  join_quantized_groups(nodes, [](const Node* node) { return falls_back(node); }, flow);
  for (size_t index = 0; index < nodes.size(); ++index)
    flow.nodes[index].cost = seconds.contains(nodes[index]) ? seconds.at(nodes[index]) : 0;
  const std::vector<double> speeds = plan.mapping.layout.speeds();
  std::vector<int> stages = balance(flow, {speeds}, Effort::Quick);
  if (heaviest_load(flow, stages, speeds) >=
      (1 - std::max(least_gain, kClearGain)) * heaviest_load(flow, plan.mapping.stage_of_node, speeds))
    return std::nullopt;
  Mapping mapping = plan.mapping;
  mapping.assign(std::move(stages));
  constexpr std::string_view kMeasured = "; the cuts follow measured times";
  if (!mapping.reason.ends_with(kMeasured)) mapping.reason += kMeasured;
  return schedule_stages(std::move(mapping));
}

}  // namespace skewline
