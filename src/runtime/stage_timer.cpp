#include "runtime/stage_timer.h"

#include <algorithm>

namespace skewline {

std::vector<Datum> StageTimer::run(Program& program, const Part& part, std::span<const Datum> inputs,
                                   Device& device) {
  std::vector<KernelTime> times;
  device.profile = &times;
  const std::unique_ptr<Device, void (*)(Device*)> restore(&device,
                                                           [](Device* timed) { timed->profile = nullptr; });
  std::vector<Datum> results = program.run(inputs);
  for (const KernelTime& time : times)
    samples_[part[time.node]].push_back(time.seconds * device.spec().threads);
  return results;
}

std::unordered_map<const Node*, double> StageTimer::medians() const {
  std::unordered_map<const Node*, double> seconds;
  for (auto [node, samples] : samples_) {
    std::ranges::sort(samples);
    seconds[node] = samples[samples.size() / 2];
  }
  return seconds;
}

}  // namespace skewline
