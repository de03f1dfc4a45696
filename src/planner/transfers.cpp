#include "planner/transfers.h"

#include <algorithm>

#include "ir/boundary.h"

namespace skewline {

Transfers::Transfers(const Mapping& mapping, SlotAssigner& slots) : mapping_(mapping), slots_(slots) {
  const std::vector<Value*> outputs = mapping.graph().outputs();
  for (const size_t output : mapping.state_outputs) states_.insert(outputs[output]);
}

bool Transfers::is_read_elsewhere(const Value& value, size_t device) const {
  return std::ranges::any_of(value.uses(), [&](const Use& use) {
    const Node& reader = *mapping_.graph().holder_of(use.node);
    return reader.is_sink() || mapping_.layout.device_of_stage[mapping_.stage_of(reader)] != device;
  });
}

void Transfers::move_to_device(Step& step) {
  const size_t device = mapping_.layout.device_of_stage[step.stage];
  for (size_t index = 0; index < step.calls.size(); ++index) {
    Call& call = step.calls[index];
    for (size_t port = 0; port < call.inputs.size(); ++port) {
      const auto [entry, is_new] = device_slots_.try_emplace({device, call.inputs[port]});
      if (is_new) step.uploads.push_back({call.inputs[port], entry->second = slots_.add(), index, port});
      call.inputs[port] = entry->second;
    }
    for (size_t port = 0; const Value* output : boundary_of(call.nodes).outputs) {
      size_t& slot = call.outputs[port++];
      const size_t on_host = std::exchange(slot, slots_.add());
      device_slots_[{device, on_host}] = slot;
      if (is_read_elsewhere(*output, device))
        step.downloads.push_back({.from = slot, .to = on_host, .is_lazy = states_.contains(output)});
    }
  }
}

}  // namespace skewline
