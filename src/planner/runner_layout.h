#pragma once

#include "ir/module.h"
#include "planner/device_layout.h"

namespace skewline {

/// For a module that has sealed parts, and otherwise nothing. All those of one backend share a device, as
/// they do the user's accelerator. The devices and threads of the options go to the other stages.
std::optional<DeviceLayout> lay_out_beside_runners(const Module& module, SessionOptions options);

}  // namespace skewline
