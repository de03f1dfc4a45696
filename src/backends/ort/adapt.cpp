#include "backends/ort/adapt.h"

#include <random>

#include "base/fail.h"
#include "ops/op_info.h"
#include "ops/schema.h"

namespace skewline::ort {
namespace {

/// Has every element type, and lets initializers be plain constants.
constexpr int64_t kIrVersion = 13;

void lower_opset(Module& part, int newest) {
  if (part.opset() <= newest) return;
  part.graph->for_each_node([&](const Node& node) {
    if (!node.domain.empty()) return;
    // A later version of an operator that existed already takes more types, which the library then refuses by
    // name.
    const bool existed = defined_since({.type = node.type, .version = newest}).has_value();
    if (!existed || node.version > newest_opset()) {
      fail<ModelError>("{} needs opset {}, but ONNX Runtime loads none after {}", node.describe(),
                       defined_since(node).value_or(node.version), newest);
    }
  });
  part.opsets[""] = newest;
}

/// The names that the library generates can collide with a model's, and never with these.
void rename_values(Graph& main) {
  int64_t count = 0;
  const auto fresh = [&] { return text("s{}", count++); };
  main.for_each_graph([&](Graph& graph) {
    for (size_t index = 0; index < graph.input_ports().size(); ++index) graph.rename_input(index, fresh());
    for (Value* constant : graph.constants()) constant->name = fresh();
    for (Port& port : graph.output_ports()) port.name = fresh();
    for (const Node* node : graph.nodes()) {
      for (Value* output : node->outputs()) {
        if (!output->name.empty() || output->is_used()) output->name = fresh();
        // Only for an operator that ONNX does not define may the library need to be told.
        if (!node->opaque) output->declared.reset();
      }
    }
  });
}

}  // namespace

void adapt_to_onnx_runtime(Module& part, int newest_opset) {
  part.ir_version = kIrVersion;
  lower_opset(part, newest_opset);
  std::mt19937 random(std::random_device{}());
  // Without a seed, every session of one graph would draw the same numbers.
  part.graph->for_each_node([&](Node& node) { seed_if_unseeded(node, random()); });
  // The library infers results itself, and would refuse a shape that it does not agree with.
  for (Port& port : part.graph->output_ports()) port.declared.shape.reset();
  rename_values(*part.graph);
}

}  // namespace skewline::ort
