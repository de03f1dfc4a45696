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
/// `given_stages` is how many the model has been cut into already, or 0.
DeviceLayout lay_out_devices(SessionOptions options, const std::vector<int>& allowed, int given_stages = 0);

}  // namespace skewline
