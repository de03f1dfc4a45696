#include "ops/calls.h"

#include <set>
#include <unordered_map>

#include "base/limits.h"
#include "base/text.h"
#include "formats/onnx/onnx.h"
#include "ir/copy.h"

namespace skewline {
namespace {

struct Expansion {
  int64_t nodes = 0;
  int call_depth = 0;
  int graph_depth = 0;
};

/// Tells how large a graph would be with its calls inlined, without inlining them.
class CallMeasurer {
 public:
  explicit CallMeasurer(const Module& module) : functions_(module) {}

  Expansion measure(const Graph& graph, int depth) {
    Expansion total;
    const auto add = [&](const Expansion& part, int calls, int graphs) {
      total.nodes = std::min(total.nodes + part.nodes, limits::kNodes + 1);
      total.call_depth = std::max(total.call_depth, part.call_depth + calls);
      total.graph_depth = std::max(total.graph_depth, part.graph_depth + graphs);
    };
    for (const Node* node : graph.nodes()) {
      add({.nodes = 1}, 0, 0);
      for (const Subgraph& inner : node->subgraphs()) add(measure(*inner.graph, depth), 0, 1);
      const Function* callee = functions_.callee(*node);
      if (!callee) continue;
      if (node->inputs().size() > callee->body->input_ports().size() ||
          node->output_count() > callee->body->outputs().size()) {
        fail<ModelError>("{} has more inputs or outputs than its function", node->describe());
      }
      add(measure(*callee, depth + 1), 1, 0);
    }
    return total;
  }

  Expansion measure(const Function& function, int depth) {
    const auto [entry, is_new] = measured_.try_emplace(&function);
    if (!is_new && !entry->second) fail<ModelError>("function '{}' calls itself", function.name);
    if (is_new && depth <= limits::kCallNesting) measured_[&function] = measure(*function.body, depth);
    const std::optional<Expansion> result = measured_[&function];
    if (!result || result->call_depth > limits::kCallNesting) {
      fail<ModelError>("calls through function '{}' are nested more than {} deep", function.name,
                       limits::kCallNesting);
    }
    return *result;
  }

 private:
  FunctionIndex functions_;
  std::unordered_map<const Function*, std::optional<Expansion>> measured_;
};

void bind_attributes(Node& node, const Node& call, const Function& function) {
  Attributes bound;
  for (const Attribute& attribute : node.attributes) {
    const Attribute* source = &attribute;
    if (const auto* reference = std::get_if<AttributeReference>(&attribute.value)) {
      if (call.subgraph(reference->name))
        fail<ModelError>("{} passes a graph to its function, which is not supported", call.describe());
      source = call.attributes.find(reference->name);
      if (!source) source = function.attribute_defaults.find(reference->name);
    }
    if (source) bound.add({attribute.name, source->value});
  }
  node.attributes = std::move(bound);
  for (const Subgraph& inner : node.subgraphs()) {
    for (Node* nested : inner.graph->nodes()) bind_attributes(*nested, call, function);
  }
}

class Inliner {
 public:
  explicit Inliner(const Module& module) : functions_(module) {}

  void inline_calls(Graph& graph) {
    for (Node* node : graph.nodes()) expand(*node);
    graph.sort();
  }

 private:
  void expand(Node& node) {
    for (const Subgraph& inner : node.subgraphs()) inline_calls(*inner.graph);
    Graph& graph = node.graph();
    if (const Function* callee = functions_.callee(node)) {
      inline_call(node, *callee);
    } else if (const Tensor tensor =
                   node.domain.empty() && node.type == "Constant" ? constant_from(node.attributes) : Tensor();
               tensor && node.output_count() == 1) {
      node.output()->replace_uses_with(graph.add_constant(tensor, node.output()->name));
      graph.erase(node);
    }
  }

  void inline_call(Node& call, const Function& function) {
    Copier copier(call.graph());
    const std::vector<Value*> parameters = function.body->inputs();
    for (size_t slot = 0; slot < parameters.size(); ++slot) copier.bind(parameters[slot], call.input(slot));
    std::vector<Node*> copies;
    for (const Node* member : function.body->nodes()) {
      Node& copy = *copies.emplace_back(&copier.copy(*member));
      bind_attributes(copy, call, function);
      if (!call.name.empty() && !copy.name.empty()) copy.name = call.name + "/" + copy.name;
      copy.position = call.position;
      copy.placement = call.placement;
      copy.origins = call.origins;
      // What the body declares holds for some call, perhaps not for this one.
      for (Value* output : copy.outputs()) output->declared.reset();
    }
    for (size_t index = 0; index < call.output_count(); ++index) {
      Value* old = call.output(index);
      Value* result = copier[function.body->outputs()[index]];
      if (!old->is_used()) continue;
      if (!result) fail<ModelError>("{} omits an input that its function returns", call.describe());
      if (std::ranges::find(copies, result->producer()) != copies.end()) result->name = old->name;
      old->replace_uses_with(result);
    }
    call.graph().erase(call);
    for (Node* copy : copies) expand(*copy);
  }

  FunctionIndex functions_;
};

}  // namespace

void check_calls(const Module& module) {
  if (module.functions.empty()) return;
  CallMeasurer measurer(module);
  for (const Function& function : module.functions) measurer.measure(function, 1);
  measurer.measure(*module.graph, 0);
}

void inline_functions(Module& module) {
  if (module.functions.empty()) return;
  const Expansion size = CallMeasurer(module).measure(*module.graph, 0);
  if (size.nodes > limits::kNodes)
    fail<ModelError>("its functions expand to more than {} nodes", limits::kNodes);
  if (size.graph_depth > limits::kGraphNesting) {
    fail<ModelError>("its functions nest subgraphs more than {} deep", limits::kGraphNesting);
  }
  Inliner(module).inline_calls(*module.graph);
  std::set<std::string> idle_domains;
  for (const Function& function : module.functions) {
    module.opsets.insert(function.opsets.begin(), function.opsets.end());
    if (!function.domain.empty()) idle_domains.insert(function.domain);
  }
  module.graph->for_each_node([&](const Node& node) { idle_domains.erase(node.domain); });
  for (const std::string& domain : idle_domains) module.opsets.erase(domain);
  module.functions.clear();
}

}  // namespace skewline
