#pragma once

#include <vector>

#include "backends/device.h"
#include "skewline/session.h"

namespace skewline {

struct DeviceLayout {
  std::vector<DeviceSpec> devices;
  std::vector<size_t> device_of_stage;

  /// For each stage, the threads that it has to itself.
  std::vector<double> speeds() const;
};

/// `allowed` are the system's numbers for the cores that may be used. Throws an OptionError.
DeviceLayout lay_out_devices(const SessionOptions& options, const std::vector<int>& allowed);

}  // namespace skewline
