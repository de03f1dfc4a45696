#include "measure/measured_plan.h"

#include <algorithm>
#include <numeric>

#include "measure/node_timer.h"
#include "measure/trial.h"
#include "planner/device_choice.h"
#include "skewline/error.h"

namespace skewline {
namespace {

/// Whether the planner is free to put the cuts where times say.
bool may_move_cuts(const Prepared& prepared, const SessionOptions& options, const Mapping& mapping) {
  return mapping.stages.size() > 1 && given_stages(prepared.module) == 0 && mapping.carries.empty() &&
         options.max_memory == 0;
}

std::vector<double> time_stages(const ExecutionPlan& plan, const Values& inputs) {
  const Mapping& mapping = plan.mapping;
  NodeSeconds on_one_thread = time_nodes(plan, inputs);
  std::vector<double> seconds(mapping.stages.size());
  for (const Node* node : mapping.graph().nodes()) {
    const int stage = mapping.stage_of(*node);
    seconds[stage] += on_one_thread[node] / mapping.device_of(stage).threads;
  }
  return seconds;
}

CostSource costs_from(const NamedSizes& sizes, const Values& sample) {
  return [&](const Module& module, Form form) { return costs_of_request(module, form, sizes, &sample); };
}

}  // namespace

bool is_worth_a_trial(const Prepared& prepared, const SessionOptions& options, const Mapping& mapping) {
  if (!has_unlike_devices(mapping.layout) || !may_move_cuts(prepared, options, mapping)) return false;
  const std::vector<double> speeds = mapping.layout.speeds();
  // A second on all the devices together.
  return is_worth_timing(mapping.graph(), mapping.costs(), std::reduce(speeds.begin(), speeds.end()));
}

ExecutionPlan after_trial(const Prepared& prepared, const SessionOptions& options, const ExecutionPlan& plan,
                          const Values& inputs) try {
  if (!is_worth_a_trial(prepared, options, plan.mapping)) return plan;
  const NamedSizes sizes = prepared.signature.sizes_of(inputs);
  return fit_to_devices(
      plan,
      [&](DeviceLayout layout) {
        return make_plan(prepared, options, sizes, std::move(layout), costs_from(sizes, inputs));
      },
      [&](const ExecutionPlan& tried) { return time_stages(tried, inputs); }, options.stages == 0);
} catch (const Error&) {
  // Whoever runs the request hears why it fails.
  return plan;
}

ExecutionPlan plan_for_sample(const Prepared& prepared, const SessionOptions& options, const Values& sample,
                              DeviceLayout layout) {
  const NamedSizes sizes = prepared.signature.sizes_of(sample);
  ExecutionPlan plan = make_plan(prepared, options, sizes, std::move(layout), costs_from(sizes, sample));
  const Mapping& mapping = plan.mapping;
  if (std::ranges::any_of(mapping.layout.devices, [](const DeviceSpec& d) { return d.provider.has_value(); }))
    return after_trial(prepared, options, plan, sample);
  if (!may_move_cuts(prepared, options, mapping) || !is_quick_to_load(*mapping.module) ||
      !is_worth_timing(mapping.graph(), mapping.costs()))
    return plan;
  try {
    return recut(plan, time_nodes(plan, sample)).value_or(plan);
  } catch (const Error&) {
    // A model that does not run here can still be planned.
    return plan;
  }
}

}  // namespace skewline
