#include "planner/runner_layout.h"

#include <algorithm>

#include "backends/runner/sealed_part.h"
#include "base/fail.h"
#include "compiler/compile.h"
#include "device/cores.h"

namespace skewline {

std::optional<DeviceLayout> lay_out_beside_runners(const Module& module, SessionOptions options) {
  std::map<int, std::string> backend_of_stage;
  for (const Node* node : module.graph->nodes()) {
    if (is_sealed(*node)) backend_of_stage[node->placement.stage] = SealedPart::of(*node).backend;
  }
  if (backend_of_stage.empty()) return std::nullopt;
  const int stages = given_stages(module);
  if (const int asked = std::exchange(options.stages, 0); asked != 0 && asked != stages)
    fail<OptionError>("the model is in {} parts that have work to do, and cannot be run as {} stages", stages,
                      asked);
  const int other_stages = stages - static_cast<int>(backend_of_stage.size());
  // Where runners have all the work, replicas need no threads of ours.
  if (other_stages == 0) options.threads = std::max(options.threads, options.replicas);
  const DeviceLayout others = lay_out_devices(options, allowed_cores(), std::max(other_stages, 1));
  const size_t other_devices = other_stages == 0 ? 0 : others.devices.size() / others.replicas;

  DeviceLayout layout{.devices = {}, .device_of_stage = {}, .replicas = others.replicas};
  std::vector<std::string> backends;
  auto next_other = others.device_of_stage.begin();
  for (int stage = 0; stage < stages; ++stage) {
    const auto sealed = backend_of_stage.find(stage);
    if (sealed == backend_of_stage.end()) {
      layout.device_of_stage.push_back(*next_other++);
      continue;
    }
    const size_t index = std::ranges::find(backends, sealed->second) - backends.begin();
    if (index == backends.size()) backends.push_back(sealed->second);
    layout.device_of_stage.push_back(other_devices + index);
  }
  for (size_t replica = 0; replica < layout.replicas; ++replica) {
    for (size_t index = 0; index < other_devices; ++index)
      layout.devices.push_back(others.devices[replica * other_devices + index]);
    for (const std::string& backend : backends) layout.devices.push_back({backend});
  }
  return layout;
}

}  // namespace skewline
