#include "quantize/activations.h"

#include <unordered_set>

namespace skewline::quantizer {
namespace {

bool is_among(const Node& node, std::initializer_list<std::string_view> types) {
  return std::ranges::any_of(types, [&](std::string_view type) { return node.is(type); });
}

bool only_moves(const Node& node) {
  if (node.is("Resize")) return node.attributes.string("mode", "nearest") == "nearest";
  return is_among(node, {"MaxPool", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"});
}

/// The inputs through which a node can take 8 bits. It is empty for nodes that cannot.
std::vector<Value*> carried_inputs(const Node& node) {
  if (is_among(node, {"Add", "Concat"})) return node.inputs();
  const bool carries = only_moves(node) || is_among(node, {"AveragePool", "GlobalAveragePool"});
  return carries && node.output_count() == 1 ? std::vector{node.input(0)} : std::vector<Value*>();
}

}  // namespace

Value* result_of(const Node& node) {
  const Node* next = node.output()->sole_user();
  const bool is_clamped = is_among(node, {"Conv", "Add"}) && next && is_among(*next, {"Relu", "Clip"}) &&
                          next->input(0) == node.output();
  return is_clamped ? next->output() : node.output();
}

std::vector<HeldValue> held_values(const Graph& graph, const std::vector<Layer>& layers,
                                   std::span<const int> bits) {
  std::unordered_set<const Node*> convolutions;
  std::unordered_set<const Value*> wanted_quantized;
  std::unordered_set<const Value*> wanted_exact(graph.outputs().begin(), graph.outputs().end());
  for (size_t index = 0; index < layers.size(); ++index) {
    const bool is_quantized = bits[index] != kFloatBits;
    for (const Reader& reader : layers[index].readers) {
      if (reader.is_linear()) (is_quantized ? wanted_quantized : wanted_exact).insert(reader.data());
      if (is_quantized && reader.role == Role::Convolution) convolutions.insert(reader.node);
    }
  }

  const std::vector<Node*> nodes = graph.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (const Value* input : carried_inputs(**node)) {
      if (wanted_quantized.contains(result_of(**node))) wanted_quantized.insert(input);
    }
  }

  std::vector<HeldValue> held;
  std::unordered_set<const Value*> known;
  for (const Node* node : nodes) {
    const std::vector<Value*> inputs = carried_inputs(*node);
    const bool carries =
        !inputs.empty() && wanted_quantized.contains(result_of(*node)) &&
        std::ranges::all_of(inputs, [&](const Value* input) { return known.contains(input); });
    if ((!carries && !convolutions.contains(node)) || wanted_exact.contains(result_of(*node))) continue;
    held.push_back({result_of(*node), node, only_moves(*node) ? node->input(0) : nullptr});
    known.insert(held.back().value);
  }
  return held;
}

}  // namespace skewline::quantizer
