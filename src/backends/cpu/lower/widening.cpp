#include <limits>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/lower/definitions.h"
#include "backends/cpu/lower/lowering.h"

// Narrow types are computed in a wider one, and each result is rounded back.
namespace skewline::cpu {
namespace {

DType widened(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

Operator widened_operator(const Node& node) {
  Operator wide = node;
  if (node.is("Cast")) wide.attributes.set("to", static_cast<int64_t>(widened(node.output()->dtype)));
  return wide;
}

/// Products and convolutions are left out, since their weights would be converted for every request.
bool runs_in_float32(const Node& node) {
  const auto holds_halves = [](const Value* value) { return is_half(value->dtype); };
  const bool has_weights =
      node.is("MatMul") || node.is("Gemm") || node.is("Conv") || node.is("ConvTranspose");
  if (std::ranges::none_of(node.operands(), holds_halves) &&
      std::ranges::none_of(node.outputs(), holds_halves))
    return false;
  if (!node.subgraphs().empty() || has_weights || is_runnable(node)) return false;
  Graph trial;
  std::vector<Value*> inputs;
  for (const Value* input : node.inputs())
    inputs.push_back(input ? trial.add_input({input->name, {widened(input->dtype), input->shape}}) : nullptr);
  const Node& wide = trial.add_node(widened_operator(node), inputs, node.output_count());
  for (size_t index = 0; index < node.output_count(); ++index) {
    const Value& result = *node.output(index);
    wide.output(index)->set_facts({{widened(result.dtype), result.shape}});
    if (result.is_used()) trial.add_output({result.name}, wide.output(index));
  }
  return std::ranges::none_of(wide.outputs(), holds_halves) && (is_runnable(wide) || can_lower(wide));
}

Replacement compute_in_float32(Node& node, Builder& b) {
  std::vector<Value*> inputs;
  for (Value* input : node.inputs())
    inputs.push_back(input ? cast(input, widened(input->dtype), b) : nullptr);
  std::vector<Value*> results = b.node(widened_operator(node), inputs, node.output_count()).outputs();
  for (size_t index = 0; index < results.size(); ++index) {
    if (node.output(index)->is_used()) results[index] = cast(results[index], node.output(index)->dtype, b);
  }
  return results;
}

bool interpolates_integers(const Node& node) {
  const std::string mode = node.attributes.string("mode", "nearest");
  return is_integer(node.input(0)->dtype) && bit_width(node.input(0)->dtype) <= 32 && !is_runnable(node) &&
         (mode == "nearest" || mode == "linear" || mode == "cubic");
}

/// A cubic curve overshoots, so the result is clamped too.
Replacement interpolate_in_floats(Node& node, Builder& b) {
  const DType dtype = node.input(0)->dtype;
  const DType wide = bit_width(dtype) == 8 ? DType::Float32 : DType::Float64;
  std::vector<Value*> inputs = node.inputs();
  inputs[0] = cast(inputs[0], wide, b);
  Value* result = b.op("Round", {b.like(node, inputs)});
  visit_numeric(dtype, [&]<class T>(T) {
    result = b.op("Clip", {result, b.scalar(wide, static_cast<double>(std::numeric_limits<T>::lowest())),
                           b.scalar(wide, static_cast<double>(std::numeric_limits<T>::max()))});
  });
  return cast(result, dtype, b);
}

}  // namespace

std::vector<Lowering> widening_lowerings() {
  return {{"compute-in-float32", {}, runs_in_float32, compute_in_float32},
          {"interpolate-in-floats", {"Resize", "Upsample"}, interpolates_integers, interpolate_in_floats}};
}

}  // namespace skewline::cpu
