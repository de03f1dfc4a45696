#include "autodiff/objective.h"

#include "autodiff/definition.h"
#include "base/text.h"
#include "ir/dtype.h"
#include "ops/caches.h"
#include "rewrite/opsets/convert.h"

namespace skewline::train {
namespace {

constexpr size_t kMeanSlot = 3;
constexpr size_t kVarianceSlot = 4;
constexpr size_t kDropoutModeSlot = 2;

/// In subgraphs too. A mode that is one of `kept` stays.
void switch_dropout_off(const Graph& graph, const std::vector<Value*>& kept) {
  graph.for_each_node([&](Node& node) {
    const Value* mode = node.is("Dropout") ? node.input(kDropoutModeSlot) : nullptr;
    if (mode && std::ranges::count(kept, mode) == 0) node.set_input(kDropoutModeSlot, nullptr);
  });
}

void set_batch_norm_for_inference(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (!node->is("BatchNormalization") || node->output_count() == 1 || node->uses_extra_outputs()) continue;
    // In training mode it must have three outputs, and otherwise one.
    Node& plain = node->graph().add_node(*node, node->inputs());
    plain.attributes.erase("training_mode");
    plain.name = node->name;
    plain.position = node->position;
    plain.output()->name = node->output()->name;
    node->output()->replace_uses_with(plain.output());
    node->graph().erase(*node);
  }
  graph.sort();
}

}  // namespace

size_t find_float_output(const Graph& graph, const std::string& name) {
  std::vector<std::string> names;
  for (const Port& port : graph.output_ports()) names.push_back(port.name);
  const size_t index = std::ranges::find(names, name) - names.begin();
  if (index == names.size())
    fail<OptionError>("the model has no output '{}'; it has {}{}", name, join(names, in_quotes),
                      suggest(name, names));
  if (const Value& output = *graph.outputs()[index]; output.is_known() && !is_float(output.dtype))
    fail<OptionError>("the output '{}' is {}, which has no gradient", name, output.to_string());
  return index;
}

void raise_opset(Module& module, int opset) {
  if (module.opset() < opset) convert_opset(module, opset);
}

std::vector<std::string> running_statistics(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node* node : graph.nodes()) {
    if (!node->is("BatchNormalization")) continue;
    for (const Value* statistic : {node->input(kMeanSlot), node->input(kVarianceSlot)}) {
      if (!statistic->is_initializer || !statistic->sole_user() || statistic->dtype != DType::Float32)
        fail<ModelError>(
            "{} cannot keep running statistics in '{}', which is not a float32 initializer of its own; "
            "freeze batch norm, or export the model in training mode",
            node->describe(), statistic->name);
      names.push_back(statistic->name);
    }
  }
  return names;
}

void set_batch_norm_mode(Module& module, const std::vector<Weight>& statistics) {
  Graph& graph = *module.graph;
  const std::vector<Value*> inputs = graph.inputs();
  Tape unused;
  for (Node* node : graph.nodes()) {
    if (!node->is("BatchNormalization")) continue;
    if (node->uses_extra_outputs())
      fail<ModelError>("cannot train {}, whose statistics are read by other nodes", node->describe());
    const bool is_plain = statistics.empty() && node->output_count() == 1;
    node->attributes.set("training_mode", int64_t{!statistics.empty()});
    while (!statistics.empty() && node->output_count() < 3) node->add_output();
    if (!is_plain && statistics.empty()) spell_out(*node, module.opset(), unused);
  }
  std::vector<Node*> training;
  for (const Weight& statistic : statistics) {
    const Use use = inputs[statistic.input]->uses().at(0);
    graph.add_output({statistic.name + "_next"}, use.node->output(use.slot - kMeanSlot + 1));
    if (use.slot == kMeanSlot) training.push_back(use.node);
  }
  for (Node* node : training) spell_out(*node, module.opset(), unused);
  graph.sort();
}

void set_dropout_mode(Module& module, Value* key) {
  if (!key) switch_dropout_off(*module.graph, {});
  int64_t stream = 0;
  for (Node* node : module.graph->nodes()) {
    if (!key || !node->is("Dropout")) continue;
    if (!node->input(0)->shape)
      fail<ModelError>("cannot train {}: the rank of its data is not known", node->describe());
    const RewriteOptions options{.opset = module.opset()};
    SweepMemory memory;
    Builder builder(*node, options, memory);
    const Term x{&builder, node->input(0)};
    const Term ratio = node->input(1) ? x.with(node->input(1)) : x.number(0.5);
    const Term mask =
        op(kDropoutMask, {sizes_of(x), x.with(key), cast(ratio, DType::Float32)}, {{"stream", stream++}});
    mask->producer()->name = node->name;
    node->output()->replace_uses_with(
        only_where(mask, x * op("Reciprocal", {1 - cast(ratio, x->dtype)})).value);
    if (node->output_count() > 1) node->output(1)->replace_uses_with(mask.value);
    module.graph->erase(*node);
  }
  module.graph->sort();
}

void set_inference_mode(Module& module) {
  std::vector<Value*> required;
  for (size_t index = 0; Value* input : module.graph->inputs()) {
    if (!module.graph->input_ports()[index++].fallback) required.push_back(input);
  }
  switch_dropout_off(*module.graph, required);
  set_batch_norm_for_inference(*module.graph);
  for (const Function& function : module.functions) {
    switch_dropout_off(*function.body, {});
    set_batch_norm_for_inference(*function.body);
  }
}

std::vector<size_t> empty_the_cache(Module& module, size_t input_count) {
  const std::vector<Value*> inputs = module.graph->inputs();
  const Appendix end(*module.graph, module.opset());
  std::vector<size_t> others;
  for (size_t index = 0; index < input_count; ++index) {
    Value& input = *inputs[index];
    const bool is_cache = !others.empty() && starts_empty(input.name, input);
    for (const Use& use : std::vector(input.uses())) {
      if (is_cache && use.node->type == "GroupQueryAttention") use.node->set_input(use.slot, nullptr);
    }
    if (is_cache && !input.is_used()) continue;
    if (const Term first = end(inputs[others.empty() ? index : others.front()]);
        is_cache && first->rank() > 0 && input.dim(1).is_constant() && input.dim(3).is_constant()) {
      const Term rest = first.integers({input.dim(1).value(), 0, input.dim(3).value()});
      input.replace_uses_with(filled(concat({sizes_of(first, 0, 1), rest}), input.dtype, 0).value);
      continue;
    }
    others.push_back(index);
  }
  module.graph->sort();
  return others;
}

Term count_right(Term logits, Term labels) {
  const Term likeliest = op("ArgMax", {logits}, {{"axis", int64_t{-1}}, {"keepdims", int64_t{0}}});
  return sum(cast(equal(likeliest, labels), DType::Int64), axes_between(0, labels->rank()), false);
}

Term cross_entropy(Term logits, Term labels) {
  const Term column = unsqueeze(labels, {-1});
  const Term is_ignored = equal(column, column.number(kIgnoredLabel));
  const Term picked = op("GatherElements", {op("LogSoftmax", {logits}), except_where(is_ignored, column)},
                         {{"axis", int64_t{-1}}});
  picked->producer()->name = "the class of each label";
  return -sum(except_where(is_ignored, picked), axes_between(0, logits->rank()), false);
}

Term squared_error(Term prediction, Term target) {
  const Term error = prediction - target;
  return sum(op("Pow", {error, error.number(2)}), axes_between(0, error->rank()), false);
}

}  // namespace skewline::train
