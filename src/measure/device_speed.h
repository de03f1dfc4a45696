#pragma once

#include "planner/planner.h"

// What hardware does in a second on a matrix product, at the best of some tries. Whatever else is running
// changes that little.
namespace skewline {

/// Measures one core, with our kernels.
double flops_of_a_core();

/// Lays out the devices of the options. It checks their providers, and times those that stand beside devices
/// of another kind, copies included.
DeviceLayout measured_layout(const Prepared& prepared, const SessionOptions& options);

}  // namespace skewline
