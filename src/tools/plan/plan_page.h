#pragma once

#include <string>

#include "planner/planner.h"

namespace skewline {

/// One HTML page that needs no network and runs no script.
std::string plan_page(const ExecutionPlan& plan, const std::string& title);

}  // namespace skewline
