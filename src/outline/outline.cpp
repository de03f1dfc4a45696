#include "outline/outline.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "outline/canonical_order.h"
#include "outline/equivalence.h"
#include "outline/extraction.h"
#include "outline/repeats.h"
#include "outline/selection.h"

namespace skewline {
namespace {

constexpr double kHeavyValue = 1000;
constexpr double kLightValue = 0.1;

/// Graphs that are equally deep in the model, as one sequence, so that they can share functions.
class Lineup {
 public:
  Lineup(const std::vector<Graph*>& graphs, const CostModel& costs, Equivalence equivalence) : costs_(costs) {
    for (Graph* graph : graphs) {
      graph->sort();
      std::vector<int> ids;
      for (const Node* node : graph->nodes()) ids.push_back(equivalence.id_of(*node));
      sequence.add_barrier();
      for (Node* node : canonical_order(*graph, ids)) add(*node, ids[node->position]);
      for (const Value* output : graph->outputs()) sequence.read_outside(tensor_of(output));
    }
  }

  Sequence sequence;
  std::vector<Node*> nodes;

 private:
  int tensor_of(const Value* value) {
    const auto [entry, is_new] = tensors_.try_emplace(value);
    if (is_new) entry->second = sequence.add_tensor(costs_.bytes(*value));
    return entry->second;
  }

  void add(Node& node, int id) {
    const bool stands_alone = node.has_constraints() || node.output_count() == 0;
    if (stands_alone || (!nodes.empty() && nodes.back()->placement != node.placement)) sequence.add_barrier();
    std::vector<int> inputs;
    for (const Value* operand : node.operands()) {
      // Two layers are the same even if only one has two equal biases. Captures must pair, as they are by
      // name.
      const bool is_free = operand->is_constant() && node.subgraphs().empty();
      inputs.push_back(is_free ? sequence.add_tensor(costs_.bytes(*operand)) : tensor_of(operand));
    }
    std::vector<int> outputs;
    for (const Value* output : node.outputs()) outputs.push_back(tensor_of(output));
    node.position = sequence.size();
    sequence.add_node(id, is_heavy(node) ? kHeavyValue : kLightValue, inputs, outputs);
    nodes.push_back(&node);
    if (stands_alone) sequence.add_barrier();
  }

  const CostModel& costs_;
  std::unordered_map<const Value*, int> tensors_;
};

/// Only operands can become arguments.
bool is_operand(const Node& node, const Value& constant) {
  return !constant.graph().owner() || node.graph().holder_of(constant.graph().owner()) != &node;
}

class Outliner {
 public:
  Outliner(Module& module, const CostModel& costs, const OutlineCriteria& options)
      : module_(module), costs_(costs), options_(options) {
    for (const Function& function : module.functions) names_.insert(function.name);
  }

  void outline(const std::vector<Graph*>& graphs) {
    std::vector<Graph*> nested;
    for (const Graph* graph : graphs) {
      for (const Node* node : graph->nodes()) {
        for (const Subgraph& inner : node->subgraphs()) nested.push_back(inner.graph.get());
      }
    }
    if (!nested.empty()) outline(nested);

    Lineup lineup(graphs, costs_, Equivalence(is_operand));
    const std::vector<Repeat> matches = choose_matches(lineup.sequence);
    // The outer functions get the plain names, and the inner ones are extracted first.
    std::vector<std::string> names;
    for (const Repeat& match : matches)
      names.push_back(claim(name_function(instances_of(match, lineup.nodes))));
    for (size_t index = matches.size(); index-- > 0;) extract(matches[index], names[index], lineup.nodes);
    for (Graph* graph : graphs) graph->sort();
  }

 private:
  std::vector<Repeat> choose_matches(const Sequence& sequence) const {
    constexpr Preference kPreference = Preference::MostRepeated;
    std::vector<Repeat> matches = keep_shortening(sequence, find_repeats(sequence, kPreference));
    matches = prune(sequence, std::move(matches), options_.score, options_.threshold, kPreference);
    return keep_shortening(sequence,
                           apply_threshold(sequence, std::move(matches), options_.threshold, kPreference));
  }

  static std::vector<Instance> instances_of(const Repeat& match, const std::vector<Node*>& nodes) {
    std::vector<Instance> instances;
    for (const int start : match.starts) {
      std::ranges::copy_if(std::span(nodes).subspan(start, match.length),
                           std::back_inserter(instances.emplace_back()),
                           [](const Node* node) { return node != nullptr; });
    }
    return instances;
  }

  std::string claim(const std::string& wish) {
    std::string name = wish;
    while (!names_.insert(name).second) name = text("{}_{}", wish, ++suffixes_[wish] + 1);
    return name;
  }

  /// Each call takes the first place of its window in `nodes`, and the other places become null.
  void extract(const Repeat& match, const std::string& name, std::vector<Node*>& nodes) {
    const Operator call = module_.add_function(name);
    const std::vector<Node*> calls =
        extract_function(instances_of(match, nodes), call, module_.functions.back());
    for (size_t index = 0; index < calls.size(); ++index) {
      std::fill_n(nodes.begin() + match.starts[index], match.length, nullptr);
      nodes[match.starts[index]] = calls[index];
    }
  }

  Module& module_;
  const CostModel& costs_;
  const OutlineCriteria& options_;
  std::unordered_set<std::string> names_;
  std::unordered_map<std::string, int> suffixes_;
};

}  // namespace

std::vector<Stretch> fold_layers(Graph& graph, const CostModel& costs) {
  const Lineup lineup({&graph}, costs, Equivalence([](const Node&, const Value&) { return true; }));
  const std::vector<Repeat> matches = find_repeats(lineup.sequence, Preference::MostRepeated);
  // By start: the matches that have a window there, outermost first.
  std::vector<std::vector<const Repeat*>> starting(lineup.nodes.size() + 1);
  for (const Repeat& match : matches) {
    for (const int start : match.starts) starting[start].push_back(&match);
  }
  std::vector<Stretch> stretches;
  for (size_t at = 0; at < lineup.nodes.size();) {
    const auto goes_on = [&](const Repeat* match, size_t from) {
      const size_t next = from + match->length;
      return std::ranges::count(starting[next], match) > 0 &&
             lineup.nodes[next]->placement == lineup.nodes[from]->placement;
    };
    const auto run =
        std::ranges::find_if(starting[at], [&](const Repeat* match) { return goes_on(match, at); });
    const Repeat* match = run == starting[at].end() ? nullptr : *run;
    Stretch& stretch = stretches.emplace_back();
    for (bool has_more = true; has_more; at += stretch.instances.back().size()) {
      stretch.instances.emplace_back(lineup.nodes.begin() + at,
                                     lineup.nodes.begin() + at + (match ? match->length : 1));
      has_more = match && goes_on(match, at);
    }
    if (match) stretch.name = name_function(stretch.instances);
  }
  return stretches;
}

void outline(Module& module, const CostModel& costs, const OutlineCriteria& options) {
  Outliner(module, costs, options).outline({module.graph.get()});
  module.graph->for_each_graph([](Graph& graph) { graph.drop_unused_constants(); });
}

}  // namespace skewline
