#pragma once

#include "backends/cpu/conv/window.h"

namespace skewline::cpu {

/// The gradient of a convolution's weights, as products of the result's gradient with unfolded windows.
Thunk plan_conv_weight_products(const Window& window, int64_t groups, Slot data, Slot gradient, Slot result);

}  // namespace skewline::cpu
