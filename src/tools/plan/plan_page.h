#pragma once

#include <string>

#include "planner/planner.h"

namespace skewline {

class Trainer;

/// One HTML page that needs no network and runs no script.
std::string plan_page(const ExecutionPlan& plan, const std::string& title);

/// The same for a trainer, which draws the turns of one step against time. It needs a step to have been
/// taken.
std::string plan_page(const Trainer& trainer, const std::string& title);

}  // namespace skewline
