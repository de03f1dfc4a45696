#pragma once

#include "planner/planner.h"
#include "runtime/request.h"

// Plans that follow the times of a real request.
namespace skewline {

/// Whether the plan shares a model among unlike devices, and timing its parts there is quick and could change
/// it.
bool is_worth_a_trial(const Prepared& prepared, const SessionOptions& options, const Mapping& mapping);

/// Such a plan after a trial on `inputs`, which moves its cuts and leaves out the devices that do not help.
/// Any other stays as it is, and so does one that the inputs fail on.
ExecutionPlan after_trial(const Prepared& prepared, const SessionOptions& options, const ExecutionPlan& plan,
                          const Values& inputs);

/// The plan for a typical request, whose stages are cut by measured times where that is quick.
ExecutionPlan plan_for_sample(const Prepared& prepared, const SessionOptions& options, const Values& sample,
                              DeviceLayout layout);

}  // namespace skewline
