#include "partition/quantized_groups.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "partition/constant_nodes.h"

namespace skewline {
namespace {

bool is_quantizer(const Node& node) { return node.is("QuantizeLinear"); }
bool is_dequantizer(const Node& node) { return node.is("DequantizeLinear"); }

std::vector<Node*> quantizers_of(const Value& value) {
  std::vector<Node*> quantizers;
  for (const Use& use : value.uses()) {
    if (use.slot == 0 && is_quantizer(*use.node) && &use.node->graph() == &value.graph())
      quantizers.push_back(use.node);
  }
  return quantizers;
}

/// The node, and those that a runtime takes together with it. A clamp before the QuantizeLinear is among
/// them.
std::vector<Node*> group_of(Node& node) {
  std::vector<Node*> group{&node};
  for (const Value* input : node.inputs()) {
    if (Node* dequantizer = input ? input->producer("DequantizeLinear") : nullptr)
      group.push_back(dequantizer);
  }
  const bool reads_integers = group.size() > 1;
  for (const Value* output : node.outputs()) {
    Node* next = output->sole_user();
    if (reads_integers && next && (next->is("Relu") || next->is("Clip")) &&
        !quantizers_of(*next->output()).empty())
      output = group.emplace_back(next)->output();
    std::ranges::copy(quantizers_of(*output), std::back_inserter(group));
  }
  return group;
}

/// The main node of any other group only reads what was quantized, or only makes it.
bool computes_in_integers(const std::vector<Node*>& group) {
  const auto dequantizers =
      std::count_if(group.begin() + 1, group.end(), [](const Node* node) { return is_dequantizer(*node); });
  return dequantizers > 1 ||
         (dequantizers == 1 && (is_quantizer(*group.back()) || is_quantizer(*group.front())));
}

/// Of those that are given, each with its main node first. A node whose weights alone are quantized is in
/// none.
std::vector<std::vector<Node*>> groups_among(const std::vector<Node*>& nodes) {
  const std::unordered_set<const Node*> given(nodes.begin(), nodes.end());
  std::unordered_set<const Node*> taken;
  std::vector<std::vector<Node*>> groups;
  for (Node* node : nodes) {
    if (taken.contains(node) && !is_quantizer(*node)) continue;
    std::vector<Node*> group = group_of(*node);
    if (std::none_of(group.begin() + 1, group.end(),
                     [&](const Node* member) { return given.contains(member); }))
      continue;
    taken.insert(group.begin(), group.end());
    groups.push_back(std::move(group));
  }
  return groups;
}

void keep_together(const std::vector<std::vector<Node*>>& groups, const std::vector<Node*>& nodes,
                   Dataflow& flow) {
  if (groups.empty()) return;
  std::unordered_map<const Node*, int> places;
  for (const Node* node : nodes) places.emplace(node, static_cast<int>(places.size()));
  for (const std::vector<Node*>& group : groups) {
    std::vector<int>& members = flow.together.emplace_back();
    for (const Node* member : group) {
      if (places.contains(member)) members.push_back(places[member]);
    }
  }
}

}  // namespace

void separate_dequantizers_among(const std::vector<Node*>& nodes) {
  if (std::ranges::none_of(nodes, [](const Node* node) { return is_dequantizer(*node); })) return;
  Graph& graph = nodes.front()->graph();
  for (Node* node : nodes) {
    if (!is_dequantizer(*node)) continue;
    std::vector<Use> uses = node->output()->uses();
    std::erase_if(uses, [&](const Use& use) { return use.node->is_sink() || &use.node->graph() != &graph; });
    std::ranges::stable_sort(uses, {}, [](const Use& use) { return use.node->position; });
    // The original goes to the first reader, unless an output or a subgraph has it.
    const Node* reader =
        !uses.empty() && uses.size() == node->output()->uses().size() ? uses.front().node : nullptr;
    Node* own = node;
    for (int copies = 0; const Use& use : uses) {
      if (std::exchange(reader, use.node) != use.node) {
        own = &graph.add_node(*node, node->inputs());
        const std::string suffix = text("_{}", ++copies);
        if (!node->name.empty()) own->name = node->name + suffix;
        own->origins = node->origins;
        own->placement = node->placement;
        own->position = use.node->position;
        own->output()->name = node->output()->name + suffix;
        own->output()->set_facts(*node->output());
      }
      use.node->set_input(use.slot, own->output());
    }
  }
  graph.sort();
}

void separate_dequantizers(Module& module, const std::vector<std::string>& cuts) {
  if (std::ranges::none_of(module.graph->nodes(), [](const Node* node) { return is_dequantizer(*node); }))
    return;
  std::vector<Node*> nodes = ConstantNodes(module).others;
  std::erase_if(nodes, [&](const Node* node) {
    return !is_dequantizer(*node) || std::ranges::count(cuts, node->output()->name) > 0;
  });
  separate_dequantizers_among(nodes);
}

std::unordered_set<const Node*> quantized_nodes_among(const std::vector<Node*>& nodes) {
  std::unordered_set<const Node*> found;
  for (const std::vector<Node*>& group : groups_among(nodes)) {
    if (computes_in_integers(group)) found.insert(group.begin(), group.end());
  }
  return found;
}

void place_quantized_groups(const Module& module, bool needs_all, Assignment& assignment) {
  if (assignment.backends.size() < 2) return;
  for (const std::vector<Node*>& group : groups_among(ConstantNodes(module).others)) {
    const auto key_of = [&](const Node* node) { return assignment.keys[node->position]; };
    const auto refused = std::ranges::find(group, assignment.default_key, key_of);
    const Node& leader = needs_all && refused != group.end() ? **refused : *group.front();
    for (const Node* member : group) {
      if (key_of(member) == key_of(&leader)) continue;
      assignment.keys[member->position] = key_of(&leader);
      assignment.reasons[member->position] = text("it is quantized together with a {}", leader.type);
    }
  }
}

void join_quantized_groups(const std::vector<Node*>& nodes, FunctionRef<bool(const Node*)> is_meant,
                           Dataflow& flow) {
  std::vector<std::vector<Node*>> groups = groups_among(nodes);
  std::erase_if(groups, [&](const std::vector<Node*>& group) { return !is_meant(group.front()); });
  keep_together(groups, nodes, flow);
}

void join_quantized_groups(ModelParts& parts, const std::vector<std::string>& cuts) {
  std::vector<std::vector<Node*>> groups = groups_among(parts.nodes());
  std::erase_if(groups, [&](const std::vector<Node*>& group) {
    const Node& last = *group.back();
    for (const Node* member : group) {
      const Value& result = *member->output();
      const bool is_inside = is_dequantizer(*member) || (is_quantizer(last) && !is_quantizer(*member));
      if (!is_inside || parts.is_fixed(&result) || std::ranges::count(cuts, result.name) == 0) continue;
      if (!computes_in_integers(group)) return true;
      fail<OptionError>("cannot cut at '{}': {} would no longer be computed in integers; cut at '{}'",
                        result.name, group.front()->describe(),
                        is_dequantizer(*member) ? member->input(0)->name : last.output()->name);
    }
    return false;
  });
  keep_together(groups, parts.nodes(), parts.flow());
}

}  // namespace skewline
