#include "ir/elements.h"
#include "rewrite/merge_constants.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

// Small constants are compared by their bits, so that twins are found in the sweep that makes them.
bool is_small_constant(const Value* value) {
  return value && value->is_constant() && value->tensor.size() <= Facts::kMaxElements;
}

bool is_same_value(const Value* a, const Value* b) {
  return a == b || (is_small_constant(a) && is_small_constant(b) && can_merge(*a, *b));
}

size_t hash_of(const Value* value) {
  return is_small_constant(value) ? fingerprint(value->tensor) : std::hash<const Value*>{}(value);
}

bool is_same_work(const Node& a, const Node& b) {
  if (static_cast<const Operator&>(a) != b || a.placement != b.placement ||
      !std::ranges::equal(a.inputs(), b.inputs(), is_same_value))
    return false;
  if (a.output_count() != b.output_count()) return false;
  for (size_t index = 0; index < a.output_count(); ++index) {
    if (a.output(index)->name.empty() != b.output(index)->name.empty()) return false;
  }
  return true;
}

Rule merge_equal_nodes() {
  return Rule("merge-equal-nodes", "The same operator on the same inputs is computed once")
      .replace([](Node& node, Builder& b) -> Replacement {
        // A recomputed node is a copy on purpose. Runtimes want a DequantizeLinear for each reader.
        if (!node.subgraphs().empty() || node.placement.recompute != Recompute::No ||
            node.type == "DequantizeLinear" || !is_deterministic(node))
          return {};
        size_t hash = std::hash<std::string>{}(node.type) + node.attributes.hash();
        for (const Value* input : node.inputs()) hash = hash * 1000003 + hash_of(input);
        const Value* first = b.first_like(node.output(), hash, [&](const Value& other) {
          return other.producer() && is_same_work(*other.producer(), node);
        });
        // A later twin may have been told to wait for one of this node's readers.
        const Node& twin = *first->producer();
        return twin.position < node.position || twin.runs_after().empty() ? twin.outputs() : Replacement();
      });
}

}  // namespace

RuleSet duplicate_rules() { return {merge_equal_nodes()}; }

}  // namespace skewline
