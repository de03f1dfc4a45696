#include "autodiff/weights.h"

#include <fnmatch.h>

#include <cstring>

#include "autodiff/calls.h"
#include "base/text.h"
#include "ir/copy.h"
#include "ir/dtype.h"

namespace skewline::train {
namespace {

/// The initializers, with the values that they are read as.
std::vector<std::pair<Value*, Tensor>> initializers(const Graph& graph) {
  std::vector<std::pair<Value*, Tensor>> found;
  for (size_t index = 0; Value* input : graph.inputs()) {
    if (const Tensor& fallback = graph.input_ports()[index++].fallback) found.emplace_back(input, fallback);
  }
  for (Value* constant : graph.constants()) {
    if (constant->is_initializer) found.emplace_back(constant, constant->tensor);
  }
  return found;
}

/// Whether a use, in a function too, is of a kind that nobody means to train.
bool is_setting(const Module& module, const Use& use, bool is_lone_number) {
  const Node& reader = *use.node;
  const Function* callee = find_callee(module, reader);
  if (const Value* passed = callee                  ? callee->body->inputs().at(use.slot)
                            : reader.is("Identity") ? reader.output()
                                                    : nullptr) {
    return std::ranges::any_of(passed->uses(),
                               [&](const Use& next) { return is_setting(module, next, is_lone_number); });
  }
  if (reader.is("BatchNormalization")) return use.slot > 2;
  if (reader.is("SoftmaxCrossEntropyLoss") || reader.is("NegativeLogLikelihoodLoss") || reader.is("Resize"))
    return use.slot > 0;
  constexpr std::array kReadersOfConstants{"Mul", "Div", "Pow", "Where", "Clip", "Min", "Max", "Pad"};
  return is_lone_number && std::ranges::count(kReadersOfConstants, reader.type) > 0;
}

/// What is added to scores to rule some out holds minus infinity, or nearly.
bool is_mask(const Tensor& tensor) {
  constexpr float kRuledOut = -1e30F;
  if (tensor.dtype() != DType::Float32) return false;
  // A typed view would copy a weight that is not aligned.
  const std::span<const std::byte> bytes = tensor.bytes();
  bool rules_out = false;
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(float)) {
    float element = 0;
    std::memcpy(&element, bytes.data() + offset, sizeof(float));
    rules_out |= element <= kRuledOut;
  }
  return rules_out;
}

}  // namespace

std::vector<std::string> choose_weights(const Module& module, const std::vector<std::string>& globs) {
  std::vector<std::string> all;
  std::vector<std::string> chosen;
  std::vector<bool> has_matched(globs.size());
  for (const auto& [value, tensor] : initializers(*module.graph)) {
    if (!is_float(tensor.dtype())) continue;
    const std::string& name = all.emplace_back(value->name);
    const bool is_usual = !tensor.shape().empty() && std::ranges::none_of(value->uses(), [&](const Use& use) {
      return is_setting(module, use, tensor.size() == 1);
    }) && !is_mask(tensor);
    bool is_chosen = globs.empty() && is_usual;
    for (size_t index = 0; index < globs.size(); ++index) {
      // What nobody usually trains must be named in full.
      if (globs[index] == name || (is_usual && fnmatch(globs[index].c_str(), name.c_str(), 0) == 0))
        has_matched[index] = is_chosen = true;
    }
    if (is_chosen) chosen.push_back(name);
  }
  for (size_t index = 0; index < globs.size(); ++index) {
    if (!has_matched[index])
      fail<OptionError>("no weight of the model matches '{}'{}", globs[index], suggest(globs[index], all));
  }
  if (chosen.empty()) fail<ModelError>("the model has no floating-point weights among its initializers");
  return chosen;
}

std::vector<Weight> lift_weights(Graph& graph, const std::vector<std::string>& names) {
  std::map<std::string, std::pair<Value*, Tensor>> by_name;
  for (const auto& entry : initializers(graph)) by_name.emplace(entry.first->name, entry);
  std::vector<Weight> weights;
  for (const std::string& name : names) {
    const auto& [value, tensor] = by_name.at(name);
    const Type type{tensor.dtype(), shape_from(tensor.shape())};
    Value* input = value->is_constant() ? graph.add_input({name, type}) : value;
    value->replace_uses_with(input);
    const std::vector<Value*> inputs = graph.inputs();
    weights.emplace_back(name, tensor, std::ranges::find(inputs, input) - inputs.begin(), input != value);
  }
  graph.drop_unused_constants();
  return weights;
}

void restore_weights(Module& module, const std::vector<Weight>& weights) {
  const Graph& lifted = *module.graph;
  auto graph = std::make_unique<Graph>();
  graph->name = lifted.name;
  graph->unparsed = lifted.unparsed;
  Copier copier(*graph);
  const std::vector<Value*> inputs = lifted.inputs();
  std::vector<Port> ports = lifted.input_ports();
  for (const Weight& weight : weights) {
    ports[weight.input].fallback = weight.initial;
    if (!weight.was_constant) continue;
    Value* constant = graph->add_constant(weight.initial, weight.name);
    constant->is_initializer = true;
    copier.bind(inputs[weight.input], constant);
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!copier.is_bound(inputs[index])) copier.bind(inputs[index], graph->add_input(ports[index]));
  }
  for (const Node* node : lifted.nodes()) copier.copy(*node);
  for (size_t index = 0; index < lifted.outputs().size(); ++index)
    graph->add_output(lifted.output_ports()[index], copier[lifted.outputs()[index]]);
  module.graph = std::move(graph);
}

void store_weights(Module& module, const std::map<std::string, Tensor>& trained) {
  // Before it, a Constant could hold only floats.
  constexpr int kAnyConstantSince = 9;
  std::vector<std::string> names;
  for (const auto& [name, tensor] : trained) names.push_back(name);
  std::vector<Weight> weights = lift_weights(*module.graph, names);
  for (Weight& weight : weights) weight.initial = trained.at(weight.name);
  restore_weights(module, weights);
  Graph& graph = *module.graph;
  for (Value* constant : graph.constants()) {
    if (constant->is_initializer || (!is_float(constant->dtype) && module.opset() < kAnyConstantSince))
      continue;
    Node& node = graph.add_node(
        {.type = "Constant", .version = module.opset(), .attributes = {{"value", constant->tensor}}}, {});
    node.output()->name = constant->name;
    constant->replace_uses_with(node.output());
  }
  graph.drop_unused_constants();
  graph.sort();
}

}  // namespace skewline::train
