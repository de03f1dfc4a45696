#pragma once

#include <map>
#include <unordered_set>

#include "planner/mapping.h"
#include "planner/slots.h"

namespace skewline {

/// Decides which values are copied between the host and the devices that have memory of their own. A value
/// goes to such a device once, and comes back only if the caller or another device reads it.
class Transfers {
 public:
  Transfers(const Mapping& mapping, SlotAssigner& slots);

  /// Turns the calls of a compute step from the host's slots to those on its device, and gives the step the
  /// uploads and downloads that this needs. Steps must come in order.
  void move_to_device(Step& step);

 private:
  bool is_read_elsewhere(const Value& value, size_t device) const;

  const Mapping& mapping_;
  SlotAssigner& slots_;
  std::unordered_set<const Value*> states_;
  /// By device, and the value's slot on the host.
  std::map<std::pair<size_t, size_t>, size_t> device_slots_;
};

}  // namespace skewline
