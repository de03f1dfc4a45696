#pragma once

#include "planner/mapping.h"
#include "planner/slots.h"
#include "planner/timetable.h"

namespace skewline {

/// All that the executor needs to know. A plan is never edited: a better one replaces it.
struct ExecutionPlan {
  const Mapping mapping;
  const Timetable timetable;
  const Slots slots;
};

/// A lane for each device of each replica, which is the first worker of that device's pool.
std::vector<std::vector<Lane>> lanes_of(const DeviceLayout& layout);

/// Adds a lane that is tied to no core to each replica, and returns its number.
size_t add_io_lane(std::vector<std::vector<Lane>>& lanes, FunctionRef<std::string(size_t replica)> name);

}  // namespace skewline
