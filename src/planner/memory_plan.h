#pragma once

#include "planner/plan.h"

// What a plan needs of memory, and how it can get by with less.
namespace skewline {

/// The constants that a node reads, those inside its subgraphs included.
std::vector<Value*> weights_of(const Node& node);

/// The most that is alive at once while these run, in order.
double peak_activation_bytes(const std::vector<Part>& parts, const CostModel& costs);

/// What a stage takes with all its weights loaded.
double resident_bytes(const Plan& plan, size_t stage, size_t replicas);
/// The same for all stages.
double resident_bytes(const Plan& plan, size_t replicas);

/// If the plan needs more than `budget`, and that is not 0, this cuts its parts smaller and chooses those
/// whose weights are streamed. Throws an OptionError with the least that would do.
void fit_into_memory(Plan& plan, int64_t budget);

}  // namespace skewline
