#pragma once

#include <string>

#include "planner/plan.h"

namespace skewline {

/// One HTML page that needs no network and runs no script. It puts the plan's nodes in a new order.
std::string plan_page(const Plan& plan, BackendChoice choice, const std::string& title);

}  // namespace skewline
