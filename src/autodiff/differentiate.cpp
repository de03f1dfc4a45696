#include "autodiff/differentiate.h"

#include "autodiff/calls.h"
#include "autodiff/definition.h"
#include "base/fail.h"
#include "ir/copy.h"
#include "ir/dtype.h"
#include "ops/infer.h"

namespace skewline::train {
namespace {

bool reads_active(const Node& node, const GradientRule* rule, const Tape& tape) {
  std::vector<Value*> smooth = rule && node.subgraphs().empty() ? node.inputs() : node.operands();
  if (rule && rule->smooth_inputs < smooth.size()) smooth.resize(rule->smooth_inputs);
  return std::ranges::any_of(smooth, [&](const Value* value) { return tape.active.contains(value); });
}

void activate_results(const Node& node, Tape& tape) {
  for (const Value* result : node.outputs()) {
    // Rounding has no slope, but whoever trains a quantized model does not mean that, and must be told.
    if (is_float(result->dtype) || !result->is_tensor() || node.is("QuantizeLinear"))
      tape.active.insert(result);
  }
}

void activate(Node& node, int opset, Tape& tape) {
  if (!reads_active(node, find_gradient_rule(node), tape)) return;
  const std::optional<std::vector<Node*>> parts = spell_out(node, opset, tape);
  if (!parts) return activate_results(node, tape);
  for (Node* part : *parts) activate(*part, opset, tape);
}

void check_fit(const Node& node, const GradientRule* rule, const Tape& tape) {
  if (!rule) fail("its operator has no gradient rule; choose only weights that come after it");
  for (const std::vector<Value*>& values : {node.operands(), node.outputs()}) {
    for (const Value* value : values) {
      if (value->is_used() && (!value->shape || !value->is_tensor()))
        fail("the rank of '{}' is not known", value->name);
    }
  }
  for (size_t index = 1; index < node.output_count() && !rule->serves_all_outputs; ++index) {
    if (tape.sums.contains(node.output(index))) fail("there is no rule for its output {}", index);
  }
}

/// Erases those of `nodes` that neither a chosen value's sum nor anything else needs.
void erase_unneeded(std::vector<Node*>& nodes, const std::unordered_set<const Value*>& chosen, Tape& tape) {
  std::erase_if(tape.sums, [&](const auto& entry) { return !chosen.contains(entry.first); });
  std::unordered_set<const Node*> results;
  for (const auto& [value, sum] : tape.sums) results.insert(sum->producer());
  for (size_t index = nodes.size(); index-- > 0;) {
    Node& node = *nodes[index];
    if (!node.is_used() && !results.contains(&node)) node.graph().erase(node);
  }
  std::erase_if(nodes, [](const Node* node) { return node->is_erased(); });
}

Node& add_copy_of(Value* value, int opset) {
  Node& copy = value->graph().add_node({.type = "Identity", .version = opset}, {&value, 1});
  update_facts(copy);
  return copy;
}

}  // namespace

void Differentiator::find_active(Graph& graph, Tape& tape) const {
  for (Node* node : graph.nodes()) activate(*node, module_.opset(), tape);
  graph.sort();
}

std::vector<Node*> Differentiator::differentiate(Graph& graph, Tape& tape) {
  std::unordered_set<const Value*> chosen;
  std::ranges::copy_if(tape.active, std::inserter(chosen, chosen.end()),
                       [&](const Value* value) { return !value->producer() || &value->graph() != &graph; });
  const RewriteOptions options{.opset = module_.opset()};
  const std::vector<Node*> forward = graph.nodes();
  std::vector<Node*> added;
  for (size_t index = forward.size(); index-- > 0;) {
    Node& node = *forward[index];
    const auto is_reached = [&](const Value* y) { return tape.sums.contains(y) && tape.active.contains(y); };
    if (std::ranges::none_of(node.outputs(), is_reached)) continue;
    SweepMemory memory;
    Builder builder(node, options, memory);
    Backward backward(builder, tape, this);
    apply_rule(backward, tape);
    for (Node* part : builder.new_nodes()) {
      part->position = std::ssize(forward) + std::ssize(added);
      if (!node.name.empty()) part->name = node.name + "/grad";
      added.push_back(part);
    }
  }
  erase_unneeded(added, chosen, tape);
  return added;
}

void Differentiator::apply_rule(Backward& g, const Tape& tape) try {
  if (const Function* callee = find_callee(module_, g.node())) return pass_through_call(g, *callee, tape);
  const GradientRule* rule = find_gradient_rule(g.node());
  check_fit(g.node(), rule, tape);
  rule->backward(g);
} catch (const ModelError&) {
  throw;
} catch (const Error& error) {
  fail<ModelError>("cannot differentiate {}: {}", g.node().describe(), error.what());
}

void Differentiator::pass_through_call(Backward& g, const Function& callee, const Tape& tape) {
  Node& call = g.node();
  const size_t inputs = callee.body->input_ports().size();
  const size_t outputs = callee.body->outputs().size();
  std::vector<bool> is_live;
  for (size_t slot = 0; slot < inputs; ++slot) is_live.push_back(g.wants(slot));
  for (size_t index = 0; index < outputs; ++index)
    is_live.push_back(index < call.output_count() && tape.sums.contains(call.output(index)));
  const std::pair key{callee.body.get(), is_live};
  if (!halves_.contains(key)) halves_.emplace(key, halve(call, clone(callee), is_live));
  const Halves& halves = halves_.at(key);
  if (halves.slots.empty()) return;

  static_cast<Operator&>(call) = halves.forward;
  while (call.output_count() < halves.forward_outputs) call.add_output();
  for (Value* output : call.outputs()) {
    if (output->name.empty()) output->name = "kept";
  }
  std::vector<Value*> arguments;
  for (const size_t place : halves.arguments) {
    const size_t index = place - inputs;
    arguments.push_back(place < inputs                   ? call.input(place)
                        : index < halves.forward_outputs ? call.output(index)
                                                         : g.dy(index - halves.forward_outputs).value);
  }
  const Node& back = g.y().builder->node(halves.backward, arguments, halves.slots.size());
  for (size_t index = 0; index < halves.slots.size(); ++index)
    g.give(halves.slots[index], g.y().with(back.output(index)));
}

Differentiator::Halves Differentiator::halve(const Node& call, Function function,
                                             const std::vector<bool>& is_live) {
  Graph& body = *function.body;
  const std::vector<Value*> inputs = body.inputs();
  Tape tape;
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (is_live[slot]) tape.active.insert(inputs[slot]);
  }
  // Two outputs may be one value, or an input.
  for (size_t index = 0; index < body.outputs().size(); ++index)
    body.set_output(index, add_copy_of(body.outputs()[index], module_.opset()).output());
  find_active(body, tape);
  const std::vector<Value*> outputs = body.outputs();
  const std::vector<Port> ports = body.output_ports();
  std::vector<Value*> seeds;
  for (size_t index = 0; index < outputs.size(); ++index) {
    seeds.push_back(add_copy_of(outputs[index], module_.opset()).output());
    if (is_live[inputs.size() + index]) tape.sums[outputs[index]] = seeds.back();
  }
  std::vector<Node*> added = differentiate(body, tape);

  Halves halves{call, call};
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (!tape.sums.contains(inputs[slot])) continue;
    halves.slots.push_back(slot);
    body.add_output({"gradient"},
                    added.emplace_back(&add_copy_of(tape.sums[inputs[slot]], module_.opset()))->output());
  }
  Extract backward = extract(added);
  body.clear_outputs();
  for (size_t index = 0; index < outputs.size(); ++index) body.add_output(ports[index], outputs[index]);
  for (Value* needed : backward.inputs) {
    if (needed->producer() && std::ranges::count(seeds, needed) == 0 && !needed->is_graph_output())
      body.add_output({needed->name}, needed);
  }
  halves.forward_outputs = body.outputs().size();
  std::vector<Value*> places = inputs;
  places.insert(places.end(), body.outputs().begin(), body.outputs().end());
  places.insert(places.end(), seeds.begin(), seeds.end());
  for (const Value* needed : backward.inputs)
    halves.arguments.push_back(std::ranges::find(places, needed) - places.begin());
  for (size_t index = added.size(); index-- > 0;) body.erase(*added[index]);
  for (const Value* seed : seeds) body.erase(*seed->producer());

  Function second{.domain = function.domain, .name = function.name + "_backward", .opsets = function.opsets};
  second.body = std::move(backward.graph);
  function.name += "_forward";
  for (auto [op, half] : {std::pair{&halves.forward, &function}, {&halves.backward, &second}}) {
    half->opsets[""] = module_.opset();
    half->body->sort();
    *op = add_callee(module_, std::move(*half));
  }
  return halves;
}

}  // namespace skewline::train
