#pragma once

#include <span>
#include <vector>

namespace skewline {

/// The system's numbers for the cores that this thread may run on, in order.
std::vector<int> allowed_cores();

/// Keeps the calling thread on these cores. With none, it stays free.
void pin_this_thread(std::span<const int> cores);

/// Tells the system that the calling thread computes for long. It then takes its core from nobody when it
/// wakes, and gives it up at once to a thread that wakes, such as a stream's reader. Its share stays the
/// same.
void let_brief_threads_go_first();

}  // namespace skewline
