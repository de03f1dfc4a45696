#include "backends/cpu/lower/concats.h"

#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// An earlier Concat of some first `pieces` of the root, along the same axis.
Node* find_start(std::span<Value* const> pieces, Builder& b) {
  // A piece that many nodes read is no feature of a block, and searching them all would be quadratic.
  constexpr size_t kMostReaders = 256;
  const Node& root = b.root();
  const auto axis_of = [&](const Node& node) {
    return resolve_axis(node.attributes.integer("axis", 0), root.output()->rank());
  };
  if (pieces[0]->uses().size() > kMostReaders) return nullptr;
  for (const auto& [reader, slot] : pieces[0]->uses()) {
    const size_t count = reader->inputs().size();
    if (reader->is("Concat") && slot == 0 && count > 1 && count < pieces.size() &&
        &reader->graph() == &root.graph() && reader->position < root.position &&
        std::ranges::equal(reader->inputs(), pieces.first(count)) && axis_of(*reader) == axis_of(root) &&
        b.may_absorb(*reader))
      return reader;
  }
  return nullptr;
}

Replacement extend_earlier(Node& node, Builder& b) {
  // Shape arithmetic costs a request nothing.
  if (node.output()->rank() < 2) return {};
  std::vector<Value*> pieces = node.inputs();
  while (const Node* start = find_start(pieces, b)) {
    pieces.erase(pieces.begin() + 1, pieces.begin() + std::ssize(start->inputs()));
    pieces[0] = start->output();
  }
  return pieces.size() < node.inputs().size() ? b.like(node, pieces) : nullptr;
}

}  // namespace

RuleSet concat_rules() {
  return {Rule("extend-concat", "").on({"Concat"}).replace(Rule::OnNode(extend_earlier))};
}

}  // namespace skewline::cpu
