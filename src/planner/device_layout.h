#pragma once

#include <vector>

#include "device/cpu_quota.h"
#include "device/device.h"
#include "skewline/session.h"

namespace skewline {

struct DeviceLayout {
  /// Those of the first replica, then those of the second.
  std::vector<DeviceSpec> devices;
  /// In the first replica.
  std::vector<size_t> device_of_stage;
  size_t replicas = 1;

  size_t device_of(size_t replica, size_t stage) const {
    return replica * devices.size() / replicas + device_of_stage[stage];
  }

  /// For each stage, the reference cores that its share of its device is worth.
  std::vector<double> speeds() const;
};

/// Whether the devices are "mpi".
bool asks_for_ranks(const SessionOptions& options);

/// `allowed` are the system's numbers for the cores that may be used. Throws an OptionError.
/// `given_stages` is how many the model has been cut into already, or 0. The CPU `quota` limits the threads
/// that the options leave open.
DeviceLayout lay_out_devices(SessionOptions options, const std::vector<int>& allowed, int given_stages = 0,
                             std::optional<double> quota = cpu_quota());

}  // namespace skewline
