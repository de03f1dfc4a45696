#pragma once

#include "backends/cpu/conv/window.h"

// Winograd's algorithm for the three passes of a plain 3×3 convolution whose weights change with every step.
// A result's rounding is relative to the largest pixel of its patch. Inference cannot accept that unchecked,
// but a gradient is a sum over all pixels anyway.
namespace skewline::cpu {

bool suits_trained_winograd(const Window& window, int64_t groups);

Thunk plan_winograd_forward(const Window& window, Slot data, Slot filters, Slot bias, Slot result);
Thunk plan_winograd_data_gradient(const Window& window, Slot filters, Slot gradient, Slot result);
Thunk plan_winograd_weight_gradient(const Window& window, Slot data, Slot gradient, Slot result);

}  // namespace skewline::cpu
