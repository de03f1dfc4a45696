#include "planner/execution_plan.h"

#include "base/fail.h"

namespace skewline {

std::vector<std::vector<Lane>> lanes_of(const DeviceLayout& layout) {
  std::vector<std::vector<Lane>> lanes(layout.replicas);
  for (size_t index = 0; index < layout.devices.size(); ++index) {
    const DeviceSpec& device = layout.devices[index];
    lanes[index * layout.replicas / layout.devices.size()].push_back(
        {text("lane {} on {}", index, device.name),
         device.threads == std::ssize(device.cores) ? std::vector{device.cores.front()} : device.cores});
  }
  return lanes;
}

size_t add_io_lane(std::vector<std::vector<Lane>>& lanes, FunctionRef<std::string(size_t replica)> name) {
  for (size_t replica = 0; replica < lanes.size(); ++replica) lanes[replica].push_back({name(replica)});
  return lanes.front().size() - 1;
}

}  // namespace skewline
