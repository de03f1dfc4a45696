#pragma once

#include <span>
#include <vector>

namespace skewline {

/// The system's numbers for the cores that this thread may run on, in order.
std::vector<int> allowed_cores();

/// Keeps the calling thread on these cores. With none, it stays free.
void pin_this_thread(std::span<const int> cores);

}  // namespace skewline
