#include "backends/cpu/program/regions.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "backends/cpu/dynamic/dynamic_kernel.h"
#include "ops/fused.h"
#include "ops/op_info.h"

namespace skewline::cpu {
namespace {

using Values = std::unordered_set<const Value*>;

/// An If comes after the nodes of its branches.
void list_nodes(const Graph& graph, std::vector<Node*>& nodes) {
  for (Node* node : graph.nodes()) {
    if (node->is("If")) {
      for (const Subgraph& branch : node->subgraphs()) list_nodes(*branch.graph, nodes);
    }
    nodes.push_back(node);
  }
}

/// Follows the sizes that depend on data, for as long as some value has one.
class VaryingSizes {
 public:
  explicit VaryingSizes(const std::vector<Node*>& nodes) {
    for (const Node* node : nodes) {
      for (const Value* value : values_read(*node)) last_readers_[value] = node;
    }
  }

  bool are_gone() const { return alive_.empty(); }

  /// What follows from a varying shape varies in its elements, whatever its own shape is.
  void pass(const Node& node, bool is_source, bool follows_from_shapes) {
    bool varies = is_source;
    const std::vector<Value*> read = values_read(node);
    for (const Value* value : read) {
      varies = varies || alive_.contains(value);
      if (!alive_.contains(value) && value->shape) steady_.insert(value->shape->begin(), value->shape->end());
    }
    for (const Value* value : read) {
      if (last_readers_.at(value) == &node) alive_.erase(value);
    }
    for (const Value* output : node.outputs()) {
      if (varies && last_readers_.contains(output) && (follows_from_shapes || !has_steady_shape(*output)))
        alive_.insert(output);
    }
  }

 private:
  struct HashOfDim {
    size_t operator()(const Dim& dim) const { return dim.hash(); }
  };

  bool has_steady_shape(const Value& value) const {
    return value.shape && std::ranges::all_of(*value.shape, [&](const Dim& dim) {
             return dim.is_constant() || steady_.contains(dim);
           });
  }

  std::unordered_map<const Value*, const Node*> last_readers_;
  Values alive_;
  std::unordered_set<Dim, HashOfDim> steady_;
};

class Cutter {
 public:
  Cutter(const Graph& graph, const std::vector<Node*>& nodes) : graph_(graph), varying_(nodes) {
    for (Node* node : nodes) add(*node);
  }

  std::vector<Region> regions;

 private:
  /// A node that is planned on data stands alone. Its data may be new in each request, like the start of a
  /// slice, and what follows it is then planned again only if the shape of its result is new too. Once no
  /// value has such a shape any more, the rest is a region that need not be.
  void add(Node& node) {
    const bool stands_alone =
        is_dynamic(node) ||
        std::ranges::any_of(shape_operands(node), [&](const Value* operand) { return is_data(operand); });
    const auto is_undecided = [&](const Guard& guard) { return data_of_region_.contains(guard.condition); };
    if (is_closed_ || stands_alone || std::ranges::any_of(guards_of(node, graph_), is_undecided) ||
        (node.is("If") && data_of_region_.contains(node.input(0)))) {
      regions.push_back({.graph = &graph_, .is_shaped_by_data = stands_alone});
      data_of_region_ = {};
    }
    regions.back().nodes.push_back(&node);

    const bool follows_from_shapes =
        has_trait(node, Trait::ReadsShape) ||
        (!is_dynamic(node) && (node.is("If") || is_deterministic(node)) &&
         std::ranges::none_of(values_read(node), [&](const Value* value) { return is_data(value); }));
    for (const Value* output : node.outputs()) {
      is_data_[output] = !follows_from_shapes;
      if (!follows_from_shapes) data_of_region_.insert(output);
    }
    const bool had_varying_sizes = !varying_.are_gone();
    varying_.pass(node, stands_alone, follows_from_shapes);
    is_closed_ = stands_alone || (had_varying_sizes && varying_.are_gone());
  }

  /// Of a value from outside the graph, inference may know that it follows from shapes.
  bool is_data(const Value* value) const {
    if (value->is_constant()) return false;
    if (const auto found = is_data_.find(value); found != is_data_.end()) return found->second;
    return !value->elements || std::ranges::any_of(*value->elements, &Dim::is_unknown);
  }

  const Graph& graph_;
  VaryingSizes varying_;
  std::unordered_map<const Value*, bool> is_data_;
  Values data_of_region_;
  bool is_closed_ = true;
};

void find_inputs(Region& region) {
  Values known;
  const auto read = [&](const Value* value) {
    if (!value->is_constant() && known.insert(value).second) region.inputs.push_back(value);
  };
  for (const Node* node : region.nodes) {
    for (const Guard& guard : guards_of(*node, *region.graph)) read(guard.condition);
    if (node->is("If")) read(node->input(0));
    std::ranges::for_each(values_read(*node), read);
    for (const Value* output : node->outputs()) known.insert(output);
  }
}

/// `readers` counts the regions that take each value, and the outputs of the graph that it is.
Values reusable_values(const Graph& graph, const std::unordered_map<const Value*, int>& readers) {
  Values reusable;
  for (size_t index = 0; const Value* input : graph.inputs()) {
    const auto found = readers.find(input);
    if (graph.input_ports()[index++].is_reusable && found != readers.end() && found->second == 1)
      reusable.insert(input);
  }
  for (size_t index = 0; const Value* output : graph.outputs()) {
    if (graph.output_ports()[index++].is_reusable && output->producer()) reusable.insert(output);
  }
  return reusable;
}

}  // namespace

std::vector<Guard> guards_of(const Node& node, const Graph& graph) {
  std::vector<Guard> guards;
  for (const Graph* branch = &node.graph(); branch != &graph; branch = &branch->owner()->graph())
    guards.push_back({branch->owner()->input(0), branch == branch->owner()->subgraph("then_branch")});
  std::ranges::reverse(guards);
  return guards;
}

std::vector<Value*> values_read(const Node& node) {
  if (!node.is("If")) return node.operands();
  std::vector<Value*> results = node.subgraph("then_branch")->outputs();
  std::ranges::copy(node.subgraph("else_branch")->outputs(), std::back_inserter(results));
  return results;
}

std::vector<const Value*> shape_operands(const Node& node) {
  const Graph* body = fused_body(node);
  const auto decides = [](const Use& use) { return is_shape_operand(*use.node, use.slot); };
  std::vector<const Value*> operands;
  for (size_t slot = 0; slot < node.inputs().size(); ++slot) {
    if (body ? std::ranges::any_of(body->inputs()[slot]->uses(), decides)
             : node.input(slot) && is_shape_operand(node, slot))
      operands.push_back(node.input(slot));
  }
  return operands;
}

std::vector<Region> cut_into_regions(const Graph& graph) {
  std::vector<Node*> nodes;
  list_nodes(graph, nodes);
  std::vector<Region> regions = Cutter(graph, nodes).regions;
  std::unordered_map<const Value*, int> readers;
  for (const Value* output : graph.outputs()) ++readers[output];
  for (Region& region : regions) {
    find_inputs(region);
    for (const Value* input : region.inputs) ++readers[input];
  }
  const Values reusable = reusable_values(graph, readers);
  for (Region& region : regions) {
    for (const Value* input : region.inputs) {
      if (!input->producer() && reusable.contains(input)) region.reusable.push_back(input);
    }
    for (const Node* node : region.nodes) {
      for (const Value* output : node->outputs()) {
        if (readers.contains(output)) region.outputs.push_back(output);
        if (reusable.contains(output)) region.reusable.push_back(output);
      }
    }
  }
  return regions;
}

}  // namespace skewline::cpu
