#pragma once

#include <unordered_map>

#include "planner/execution_plan.h"

// The choices among plans for inference. Nothing here runs a model: measurements come in as data.
namespace skewline {

/// What the planner is to make the most of.
enum class Goal : uint8_t { Latency, Throughput };

/// Each node's time on one thread.
using NodeSeconds = std::unordered_map<const Node*, double>;

/// The devices that the options ask for, all taken to be as fast as a core.
DeviceLayout lay_out_devices(const Prepared& prepared, const SessionOptions& options);

/// The plan for the options, and where they leave a choice, for latency. `layout` holds their devices, with
/// the speeds that were measured.
ExecutionPlan make_plan(const Prepared& prepared, const SessionOptions& options, const NamedSizes& sizes,
                        std::optional<DeviceLayout> layout = std::nullopt, const CostSource& costs = {});

/// The same kernels, laid out for a stream. It has other replicas or stages if the options leave them open
/// and they pay.
ExecutionPlan for_throughput(const ExecutionPlan& plan, const SessionOptions& options);

/// The same kernels with other cuts, if by these times that makes the slowest stage clearly faster, and saves
/// at least the share `least_gain` of its time.
std::optional<ExecutionPlan> recut(const ExecutionPlan& plan, const NodeSeconds& seconds,
                                   double least_gain = 0);

}  // namespace skewline
