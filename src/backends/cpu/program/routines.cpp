#include "backends/cpu/program/routines.h"

namespace skewline::cpu {

Routines::Routines(const Graph& graph)
    : equivalence_([this](const Node&, const Value& constant) {
        return constant.tensor.size() > kMostParameters && !parameters_.contains(&constant);
      }) {
  graph.for_each_node([&](const Node& node) {
    for (size_t slot = 0; slot < node.inputs().size(); ++slot) {
      if (is_shape_operand(node, slot) || (node.is("ScatterND") && slot == 1))
        parameters_.insert(node.input(slot));
    }
  });
}

int Routines::number_of(const KernelSequence::Instruction& instruction) {
  // Each random node has a stream of its own.
  if (instruction.condition || instruction.is_random) return count_++;
  // Equivalence does not see a value that is read twice, or a result that is not read.
  std::vector<int> wiring;
  for (const Node* member : instruction.members) {
    for (const Value* operand : member->operands()) wiring.push_back(instruction.slots.at(operand));
    for (const Value* output : member->outputs()) wiring.push_back(output->is_used() ? 1 : 0);
  }
  const auto [entry, is_new] =
      numbers_.try_emplace({equivalence_.id_of(*instruction.node), std::move(wiring)}, count_);
  count_ += is_new ? 1 : 0;
  return entry->second;
}

}  // namespace skewline::cpu
