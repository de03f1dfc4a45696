#pragma once

#include "device/device.h"

// What hardware does in a second on a matrix product, at the best of some tries. Whatever else is running
// changes that little.
namespace skewline {

/// With our kernels.
double flops_of_a_core();

/// With its provider, copies included.
double flops_of(const DeviceSpec& device);

}  // namespace skewline
