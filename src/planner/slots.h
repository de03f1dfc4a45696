#pragma once

#include <unordered_map>

#include "ir/graph.h"
#include "planner/timetable.h"

namespace skewline {

/// Where a request holds its values. The graph's inputs come first, in order.
struct Slots {
  struct State {
    size_t input;
    size_t output;
  };

  size_t count = 0;
  size_t inputs = 0;
  /// In a plan with carried states, this slot follows the inputs, and says which version a request builds on.
  std::optional<size_t> version{};
  /// These are what a request gives back.
  std::vector<size_t> results{};
  /// Results that are constants have a slot, which all requests share.
  std::vector<std::pair<size_t, Tensor>> constants{};
  /// By carry.
  std::vector<State> states{};
  /// A call's result for such an output is written over a resident input, as a sum of gradients is.
  std::vector<State> accumulators{};
  /// Programs may use the memory of their results again, once the request has let go of those.
  bool are_recycled = false;
};

/// Gives values their slots as steps come to need them.
class SlotAssigner {
 public:
  SlotAssigner(const Graph& graph, bool has_version);

  size_t slot_of(const Value* value);
  /// Adds a slot for something that is no value of the graph.
  size_t add() { return slots.count++; }
  Call call_of(const std::vector<Node*>& nodes);

  /// Has each slot but the results released by the last call, copy or send that reads it.
  void release_early(std::vector<Step>& steps) const;

  Slots slots;

 private:
  std::unordered_map<const Value*, size_t> known_;
};

}  // namespace skewline
