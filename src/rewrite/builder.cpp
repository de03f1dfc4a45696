#include "rewrite/builder.h"

#include <unordered_set>

#include "base/fail.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/infer.h"

namespace skewline {

bool Builder::may_absorb(const Node& node) const {
  if (node.opaque || &node.graph() != &root_.graph() || node.placement != root_.placement) return false;
  if (node.placement.recompute == Recompute::Checkpoint || reaches_root_indirectly(node)) return false;
  absorbable_.push_back(&node);
  return true;
}

// Absorbing a node hands its constraints and its other outputs to the root. Whatever waits for those must
// then not be something that the root waits for.
bool Builder::reaches_root_indirectly(const Node& node) const {
  if (node.runs_before().empty() && node.output_count() == 1) return false;
  // Each reader of a wide Split would otherwise search all the others. Giving up only forgoes a rewrite.
  constexpr size_t kMostSearched = 64;
  const size_t most_searched = node.runs_before().empty() ? kMostSearched + root_.inputs().size() : SIZE_MAX;
  if (node.output_count() > most_searched) return true;
  std::vector<const Node*> stack;
  std::unordered_set<const Node*> seen;
  const auto push_successors = [&](const Node& from, bool through_results) {
    std::vector<Node*> next = from.runs_before();
    for (const Value* output : from.outputs()) {
      if (!through_results) break;
      for (const Use& use : output->uses()) next.push_back(root_.graph().holder_of(use.node));
    }
    for (const Node* successor : next) {
      if (successor == &root_ && &from == &node) continue;
      const bool is_past_root = memory_.positions_are_ordered && successor->position > root_.position;
      if (!is_past_root && seen.insert(successor).second) stack.push_back(successor);
    }
  };
  push_successors(node, node.output_count() > 1);
  while (!stack.empty() && !seen.contains(&root_)) {
    if (seen.size() > most_searched) return true;
    const Node* next = stack.back();
    stack.pop_back();
    push_successors(*next, true);
  }
  return seen.contains(&root_);
}

Node* Builder::producer(const Value* value, std::string_view type) const {
  Node* node = value ? value->producer() : nullptr;
  return node && (type.empty() || node->is(type)) && may_absorb(*node) ? node : nullptr;
}

Node* Builder::sole_producer(const Value* value, std::string_view type) const {
  return value && value->sole_user() ? producer(value, type) : nullptr;
}

bool Builder::may_rewrite(const Value* constant) const {
  if (!constant || !constant->is_constant() || !options_.evaluator) return false;
  return constant->uses().size() == 1 || constant->tensor.byte_size() <= options_.max_growth;
}

Value* Builder::first_like(Value* value, size_t hash, FunctionRef<bool(const Value&)> is_same) {
  auto [entry, end] = memory_.values_by_hash.equal_range(hash);
  while (entry != end) {
    Value* known = entry->second;
    if (known->producer() && known->producer()->is_erased()) {
      entry = memory_.values_by_hash.erase(entry);
    } else if (known == value || is_same(*known)) {
      return known;
    } else {
      ++entry;
    }
  }
  memory_.values_by_hash.emplace(hash, value);
  return value;
}

Node& Builder::node(Operator op, const std::vector<Value*>& inputs, size_t output_count) {
  Node& added = root_.graph().add_node(std::move(op), inputs, output_count);
  adopt(added);
  return added;
}

void Builder::adopt(Node& added) {
  nodes_.push_back(&added);
  added.placement = root_.placement;
  added.position = root_.position;
  for (Value* output : added.outputs()) {
    if (output->name.empty()) output->name = added.type;
  }
  update_facts(added);
}

Value* Builder::op(std::string_view type, const std::vector<Value*>& inputs, Attributes attributes) {
  return node({.type = std::string(type), .version = opset(), .attributes = std::move(attributes)}, inputs)
      .output();
}

Value* Builder::constant(const Tensor& tensor) {
  return constants_.emplace_back(root_.graph().add_constant(tensor, "constant"));
}

Value* Builder::integers(const Ints& list) { return constant(int64_list(list)); }

Value* Builder::scalar(DType dtype, double number) {
  Tensor tensor;
  visit_builtin(dtype, [&]<class T>(T) { tensor = Tensor::of<T>({}, {static_cast<T>(number)}); });
  if (!tensor) fail("cannot make a scalar of {}", name_of(dtype));
  return constant(tensor);
}

Value* Builder::with_axes(std::string_view type, Value* x, const Ints& axes, int input_since,
                          Attributes attributes) {
  if (opset() >= input_since) return op(type, {x, integers(axes)}, std::move(attributes));
  attributes.set("axes", axes);
  return op(type, {x}, std::move(attributes));
}

Value* Builder::reduce(std::string_view type, Value* x, const Ints& axes, bool keep_axes) {
  return with_axes(type, x, axes, type == "ReduceSum" ? 13 : 18, {{"keepdims", int64_t{keep_axes}}});
}

Value* Builder::slice(Value* x, const Ints& starts, const Ints& ends, const Ints& axes, const Ints& steps) {
  const bool has_steps = std::ranges::any_of(steps, [](int64_t step) { return step != 1; });
  if (opset() < 10) {
    if (has_steps) fail("Slice has no steps before opset 10");
    return op("Slice", {x}, {{"starts", starts}, {"ends", ends}, {"axes", axes}});
  }
  std::vector<Value*> inputs{x, integers(starts), integers(ends), integers(axes)};
  if (has_steps) inputs.push_back(integers(steps));
  return op("Slice", inputs);
}

Node& Builder::split(Value* x, int64_t axis, const Ints& sizes) {
  Operator split{.type = "Split", .version = opset(), .attributes = {{"axis", axis}}};
  if (opset() >= 13) return node(std::move(split), {x, integers(sizes)}, sizes.size());
  split.attributes.set("split", sizes);
  return node(std::move(split), {x}, sizes.size());
}

}  // namespace skewline
