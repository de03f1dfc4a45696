#include "backends/cpu/listing.h"

#include "base/fail.h"
#include "ops/fused.h"

namespace skewline::cpu {

Listing::Listing(const Graph& graph, Device& device) : is_deciding(graph.input_ports().size()) {
  for (const Value* input : graph.inputs()) number(input);
  for (Node* node : graph.nodes()) add_instruction(*node, device);
  for (const Value* output : graph.outputs()) outputs.push_back(number(output));
  find_static_instructions();
}

Slot Listing::number(const Value* value) {
  const auto [entry, is_new] = slots.try_emplace(value, static_cast<Slot>(homes.size()));
  if (is_new) {
    homes.push_back(entry->second);
    constants.push_back(value->is_constant() ? Facts(*value) : Facts());
  }
  return entry->second;
}

void Listing::add_instruction(Node& node, Device& device) {
  Instruction& instruction = instructions.emplace_back(&node, members_of(node));
  for (const Value* input : node.operands()) {
    const Slot slot = number(input);
    if (!has_trait(node, Trait::ReadsShape)) instruction.reads.push_back(slot);
  }
  for (const Value* output : node.outputs()) instruction.writes.push_back(number(output));

  if (const Graph* body = fused_body(node)) {
    const std::vector<Value*> parameters = body->inputs();
    for (size_t index = 0; index < parameters.size(); ++index)
      slots[parameters[index]] = instruction.reads[index];
    for (size_t index = 0; index < node.output_count(); ++index)
      slots[body->outputs()[index]] = instruction.writes[index];
    for (const Value* constant : body->constants()) number(constant);
    for (const Node* member : instruction.members) {
      for (const Value* output : member->outputs()) number(output);
    }
  }

  if (has_trait(node, Trait::View)) {
    homes[instruction.writes[0]] = homes[instruction.reads[0]];
    return;
  }
  const KernelInfo* info = find_kernel(node);
  if (!info) fail<ModelError>("{} cannot be run on inputs of its types and shapes", node.describe());
  instruction.kernel = info->load(node, device);
  instruction.works_in_place = info->works_in_place;
}

void Listing::find_static_instructions() {
  std::vector<bool> decides(homes.size());
  for (size_t index = instructions.size(); index-- > 0;) {
    const Instruction& instruction = instructions[index];
    if (std::ranges::any_of(instruction.writes, [&](Slot slot) { return decides[slot]; })) {
      for (const Slot slot : instruction.reads) decides[slot] = true;
    }
    const Node& node = *instruction.node;
    for (size_t slot = 0; slot < node.inputs().size(); ++slot) {
      if (node.input(slot) && is_shape_operand(node, slot)) decides[slots.at(node.input(slot))] = true;
    }
  }

  std::vector<bool> is_static(homes.size());
  for (size_t slot = 0; slot < homes.size(); ++slot) {
    if (slot < is_deciding.size()) is_deciding[slot] = decides[slot];
    is_static[slot] = constants[slot].tensor || decides[slot];
  }
  for (Instruction& instruction : instructions) {
    instruction.is_static =
        std::ranges::all_of(instruction.reads, [&](Slot slot) { return is_static[slot]; });
    for (const Slot slot : instruction.writes) is_static[slot] = instruction.is_static;
  }
}

}  // namespace skewline::cpu
