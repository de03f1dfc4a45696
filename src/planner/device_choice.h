#pragma once

#include "base/function_ref.h"
#include "planner/execution_plan.h"

// How devices of several kinds share a model, by the times of its own parts.
namespace skewline {

using PlanMaker = FunctionRef<ExecutionPlan(DeviceLayout)>;
/// Gives each stage's time for one request on its device. It throws if the plan cannot run.
using StageTimer = FunctionRef<std::vector<double>(const ExecutionPlan&)>;

/// Whether the layout is one pipeline with a device for each stage, and those are not all of one kind.
bool has_unlike_devices(const DeviceLayout& layout);

/// Moves the cuts of a plan on such devices until its stages take equally long. With `may_leave_out`, the
/// slowest kinds of device are then left out for as long as a stream is about as fast without them.
ExecutionPlan fit_to_devices(const ExecutionPlan& plan, PlanMaker plan_on, StageTimer time,
                             bool may_leave_out);

}  // namespace skewline
