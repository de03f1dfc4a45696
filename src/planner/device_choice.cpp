#include "planner/device_choice.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/text.h"
#include "planner/inference_steps.h"
#include "skewline/error.h"

namespace skewline {
namespace {

/// The cores are all of one kind.
std::string kind_of(const DeviceSpec& device) { return device.provider ? device.provider->name : ""; }

struct TimedMapping {
  Mapping mapping;
  std::vector<double> seconds;

  /// The time between two results of a stream.
  double beat() const { return std::ranges::max(seconds); }

  /// Each stage's share of the operations.
  std::vector<double> shares() const {
    const CostModel costs = mapping.costs();
    std::vector<double> flops(seconds.size());
    for (const Node* node : mapping.graph().nodes()) flops[mapping.stage_of(*node)] += costs.of(*node).flops;
    const double all = std::max(std::reduce(flops.begin(), flops.end()), 1.0);
    for (double& share : flops) share /= all;
    return flops;
  }

  /// The layout, with the speeds that its devices have shown. Each was given work in proportion to the speed
  /// that it was thought to have.
  DeviceLayout measured_devices() const {
    constexpr double kLeastSeconds = 1e-7;
    DeviceLayout layout = mapping.layout;
    const double mean = std::reduce(seconds.begin(), seconds.end()) / static_cast<double>(seconds.size());
    for (size_t stage = 0; stage < seconds.size(); ++stage)
      layout.devices[stage].speed *= std::max(mean, kLeastSeconds) / std::max(seconds[stage], kLeastSeconds);
    return layout;
  }
};

/// A device's speed depends on the part that it gets, so one measurement may not be enough.
TimedMapping evened_out(const ExecutionPlan& first, PlanMaker plan_on, StageTimer time) {
  constexpr int kMostRecuts = 2;
  constexpr double kEvenEnough = 1.03;
  TimedMapping last{first.mapping, time(first)};
  TimedMapping best = last;
  for (int recuts = 0; recuts < kMostRecuts && last.beat() > kEvenEnough * std::ranges::min(last.seconds);
       ++recuts) {
    try {
      const ExecutionPlan next = plan_on(last.measured_devices());
      if (next.mapping.stage_of_node == last.mapping.stage_of_node) break;
      last = {next.mapping, time(next)};
    } catch (const Error&) {
      // A device may have no room for a larger part.
      break;
    }
    if (last.beat() < best.beat()) best = last;
  }
  return best;
}

/// Takes the devices of the kind that does least together out of the layout, and returns their names.
std::vector<std::string> take_slowest_kind(const std::vector<double>& shares, DeviceLayout& layout) {
  std::map<std::string, double> by_kind;
  for (size_t stage = 0; stage < shares.size(); ++stage)
    by_kind[kind_of(layout.devices[stage])] += shares[stage];
  const std::string slowest =
      std::ranges::min_element(by_kind, {}, [](const auto& entry) { return entry.second; })->first;
  std::vector<std::string> names;
  for (const DeviceSpec& device : layout.devices) {
    if (kind_of(device) == slowest) names.push_back(device.name);
  }
  std::erase_if(layout.devices, [&](const DeviceSpec& device) { return kind_of(device) == slowest; });
  layout.device_of_stage.resize(layout.devices.size());
  return names;
}

std::string why_these_shares(const TimedMapping& timed) {
  return text("each device is a stage, with a share of the work that follows the times of its part ({})",
              join(timed.shares(), [](double share) { return text("{:.0f}%", 100 * share); }));
}

}  // namespace

bool has_unlike_devices(const DeviceLayout& layout) {
  return layout.replicas == 1 && layout.devices.size() == layout.device_of_stage.size() &&
         std::ranges::any_of(layout.devices, [&](const DeviceSpec& device) {
           return kind_of(device) != kind_of(layout.devices.front());
         });
}

ExecutionPlan fit_to_devices(const ExecutionPlan& plan, PlanMaker plan_on, StageTimer time,
                             bool may_leave_out) {
  // Each stage adds its time to every lone request, which a smaller gain in a stream is not worth.
  constexpr double kLeastGain = 1.04;
  TimedMapping chosen = evened_out(plan, plan_on, time);
  const double with_all = chosen.beat();
  double best = with_all;
  std::vector<std::string> left_out;
  while (may_leave_out && has_unlike_devices(chosen.mapping.layout)) {
    DeviceLayout fewer = chosen.measured_devices();
    const std::vector<std::string> names = take_slowest_kind(chosen.shares(), fewer);
    try {
      TimedMapping without = evened_out(plan_on(std::move(fewer)), plan_on, time);
      if (without.beat() > kLeastGain * best) break;
      chosen = std::move(without);
    } catch (const Error&) {
      // The others cannot hold the model.
      break;
    }
    best = std::min(best, chosen.beat());
    left_out.insert(left_out.end(), names.begin(), names.end());
  }
  chosen.mapping.reason =
      left_out.empty()
          ? why_these_shares(chosen)
          : text("the plan leaves out {}, with which a stream took {:.2f} ms a request, against {:.2f} ms",
                 join(left_out), with_all * 1e3, chosen.beat() * 1e3);
  return schedule_stages(std::move(chosen.mapping));
}

}  // namespace skewline
