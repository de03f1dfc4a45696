#include "planner/slots.h"

#include "ir/boundary.h"

namespace skewline {

SlotAssigner::SlotAssigner(const Graph& graph, bool has_version) {
  for (const Value* input : graph.inputs()) slot_of(input);
  slots.inputs = slots.count;
  if (has_version) slots.version = add();
}

size_t SlotAssigner::slot_of(const Value* value) {
  const auto [entry, is_new] = known_.try_emplace(value, slots.count);
  if (is_new && value->is_constant()) slots.constants.emplace_back(entry->second, value->tensor);
  return is_new ? add() : entry->second;
}

Call SlotAssigner::call_of(const std::vector<Node*>& nodes) {
  Call call{nodes};
  const Boundary boundary = boundary_of(nodes);
  for (const Value* input : boundary.inputs) call.inputs.push_back(slot_of(input));
  for (const Value* output : boundary.outputs) call.outputs.push_back(slot_of(output));
  return call;
}

void SlotAssigner::release_early(std::vector<Step>& steps) const {
  std::vector<std::vector<size_t>*> last_reader(slots.count);
  for (Step& step : steps) {
    for (const Transfer& upload : step.uploads) last_reader[upload.from] = &step.released;
    for (Call& call : step.calls) {
      for (const size_t slot : call.inputs) last_reader[slot] = &call.released;
    }
    for (const Transfer& download : step.downloads) last_reader[download.from] = &step.released;
    if (step.kind != Step::Kind::Send) continue;
    for (const Route& route : step.routes.front()) {
      for (const size_t slot : route.slots) last_reader[slot] = &step.released;
    }
  }
  for (const size_t slot : slots.results) last_reader[slot] = nullptr;
  for (size_t slot = 0; slot < last_reader.size(); ++slot) {
    if (last_reader[slot]) last_reader[slot]->push_back(slot);
  }
}

}  // namespace skewline
