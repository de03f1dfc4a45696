#include "backends/cpu/program/kernel_sequence.h"

#include <algorithm>

#include "backends/cpu/program/routines.h"
#include "base/fail.h"
#include "ops/fused.h"

namespace skewline::cpu {

KernelSequence::KernelSequence(const Region& region, Routines& routines, WeightStore store, ThreadPool& pool)
    : graph(*region.graph), is_deciding(region.inputs.size()), store_(std::move(store)) {
  for (const Value* input : region.inputs) number(input);
  for (Node* node : region.nodes) add_instruction(*node, pool);
  for (const Value* output : region.outputs) outputs.push_back(number(output));
  is_reusable.resize(constants.size());
  for (const Value* value : region.reusable) is_reusable[ids_.at(value)] = true;
  find_deciding_inputs();
  find_pitches();
  for (Instruction& instruction : instructions) instruction.routine = routines.number_of(instruction);
}

ValueId KernelSequence::number(const Value* value) {
  const auto [entry, is_new] = ids_.try_emplace(value, static_cast<ValueId>(constants.size()));
  if (is_new) constants.push_back(value->is_constant() ? value : nullptr);
  return entry->second;
}

void KernelSequence::add_instruction(Node& node, ThreadPool& pool) {
  Instruction& instruction = instructions.emplace_back(&node, members_of(node), KernelWeights(&store_, pool));
  for (const auto& [condition, wanted] : guards_of(node, graph))
    instruction.guards.emplace_back(number(condition), wanted);
  const Graph* body = fused_body(node);
  const auto bind = [&](const Value* value, const Value* inside) {
    instruction.slots[value] = instruction.slots[inside] = static_cast<Slot>(instruction.values.size());
    return instruction.values.emplace_back(number(value));
  };
  const std::vector<Value*> operands = values_read(node);
  instruction.parameters = body ? body->inputs() : operands;
  for (size_t index = 0; index < operands.size(); ++index) {
    const ValueId id = bind(operands[index], instruction.parameters[index]);
    if (!has_trait(node, Trait::ReadsShape)) instruction.reads.push_back(id);
  }
  for (size_t index = 0; index < node.output_count(); ++index)
    instruction.writes.push_back(
        bind(node.output(index), body ? body->outputs()[index] : node.output(index)));
  if (body) {
    // In the order of their use, which equivalent bodies share.
    for (const Node* member : instruction.members) {
      for (const Value* operand : member->operands()) {
        if (operand->is_constant() && !instruction.slots.contains(operand)) bind(operand, operand);
      }
    }
    auto next = static_cast<Slot>(instruction.values.size());
    for (const Node* member : instruction.members) {
      for (const Value* output : member->outputs())
        next += instruction.slots.try_emplace(output, next).second ? 1 : 0;
    }
  }

  if (node.is("If")) instruction.condition = number(node.input(0));
  if (instruction.condition || has_trait(node, Trait::View)) return;
  const KernelInfo* info = find_kernel(node);
  if (!info) fail<ModelError>("{} cannot be run on inputs of its types and shapes", node.describe());
  instruction.kernel = info->load(node, instruction.weights);
  instruction.works_in_place = info->works_in_place;
  instruction.is_random = !is_deterministic(node);
}

void KernelSequence::find_deciding_inputs() {
  std::vector<bool> decides(constants.size());
  for (size_t index = instructions.size(); index-- > 0;) {
    const Instruction& instruction = instructions[index];
    if (std::ranges::any_of(instruction.writes, [&](ValueId id) { return decides[id]; })) {
      for (const ValueId id : instruction.reads) decides[id] = true;
    }
    for (const auto& [condition, wanted] : instruction.guards) decides[condition] = true;
    if (instruction.condition) decides[*instruction.condition] = true;
    for (const Value* operand : shape_operands(*instruction.node)) decides[ids_.at(operand)] = true;
  }
  std::copy_n(decides.begin(), is_deciding.size(), is_deciding.begin());
}

void KernelSequence::find_pitches() {
  // By value, the last Concat that joins it along the last axis.
  std::vector<const Instruction*> joiners(constants.size());
  std::vector<bool> leaves(constants.size());
  for (const ValueId id : outputs) leaves[id] = true;
  const auto width_of = [](const Instruction& instruction) {
    const Value& result = *instruction.node->output();
    return result.rank() >= 2 && result.dim(-1).is_constant() ? result.dim(-1).value() : 0;
  };
  for (size_t index = instructions.size(); index-- > 0;) {
    Instruction& instruction = instructions[index];
    if (instruction.writes.size() != 1) continue;
    const int64_t width = width_of(instruction);
    const Instruction* joiner = leaves[instruction.writes[0]] ? nullptr : joiners[instruction.writes[0]];
    // Short rows with gaps are slow to write, the more so with a residual, which then leaves the registers.
    const bool has_residual = instruction.node->is(kFused) && instruction.node->inputs().size() > 1;
    if (joiner && joiner->guards == instruction.guards && width >= (has_residual ? 128 : 16) &&
        is_worth_placing(width, width_of(*joiner)))
      instruction.pitch = std::max(joiner->pitch, width_of(*joiner));
    if (!instruction.node->is("Concat") || width == 0) continue;
    const int64_t axis = instruction.node->attributes.integer("axis", 0);
    if (axis != -1 && axis != instruction.node->output()->rank() - 1) continue;
    for (const ValueId id : instruction.reads) {
      if (!joiners[id]) joiners[id] = &instruction;
    }
  }
}

}  // namespace skewline::cpu
