#include "outline/equivalence.h"

#include "ir/elements.h"

namespace skewline {
namespace {

enum Mark : int8_t { kOmitted = -1, kOperand = -2, kAnyConstant = -3, kConstant = -4 };

template <class T, class Same>
int64_t intern(std::unordered_multimap<size_t, std::pair<const T*, int64_t>>& table, size_t hash,
               const T& item, Same same) {
  for (auto [entry, end] = table.equal_range(hash); entry != end; ++entry) {
    if (same(*entry->second.first, item)) return entry->second.second;
  }
  return table.insert({hash, {&item, std::ssize(table)}})->second.second;
}

}  // namespace

int Equivalence::id_of(const Node& node) {
  key_.clear();
  note(node.placement.backend);
  note(static_cast<int64_t>(node.placement.recompute));
  Locals locals;
  describe(node, node, locals);
  return ids_.try_emplace(key_, static_cast<int>(ids_.size())).first->second;
}

void Equivalence::describe(const Node& node, const Node& root, Locals& locals) {
  const size_t hash = std::hash<std::string>{}(node.type) ^ node.attributes.hash();
  note(intern<Operator>(operators_, hash, node, std::equal_to()));
  note(std::ssize(node.inputs()));
  for (const Value* input : node.inputs()) describe(input, root, locals);
  note(std::ssize(node.subgraphs()));
  for (const Subgraph& inner : node.subgraphs()) {
    key_ += inner.attribute;
    note(std::ssize(inner.graph->input_ports()));
    for (const Port& port : inner.graph->input_ports()) describe(port.declared);
    for (const Value* input : inner.graph->inputs()) locals.emplace(input, locals.size());
    const std::vector<Node*> members = inner.graph->nodes();
    note(std::ssize(members));
    for (const Node* member : members) describe(*member, root, locals);
    note(std::ssize(inner.graph->outputs()));
    for (const Value* output : inner.graph->outputs()) describe(output, root, locals);
  }
  note(static_cast<int64_t>(node.output_count()));
  for (const Value* output : node.outputs()) {
    note(output->is_used() || !output->name.empty() ? kOperand : kOmitted);
    describe(*output);
    if (&node != &root) locals.emplace(output, locals.size());
  }
}

void Equivalence::describe(const Value* operand, const Node& root, const Locals& locals) {
  if (const auto local = locals.find(operand); !operand || local != locals.end()) {
    note(operand ? local->second : int64_t{kOmitted});
  } else if (operand->is_constant() && !may_differ_(root, *operand)) {
    note(kConstant);
    note(intern(constants_, fingerprint(operand->tensor), operand->tensor, identical));
  } else {
    note(operand->is_constant() ? kAnyConstant : kOperand);
    describe(*operand);
  }
}

void Equivalence::describe(const Type& type) {
  note(static_cast<int64_t>(type.dtype));
  note(std::ssize(type.container));
  key_ += type.container;
  note(type.rank());
  for (int axis = 0; axis < type.rank(); ++axis)
    note(type.dim(axis).is_constant() ? type.dim(axis).value() : -1);
}

}  // namespace skewline
