#include "backends/cpu/elementwise/element_ops.h"

#include <cmath>
#include <limits>

#include "backends/cpu/elementwise/scalar_maps.h"
#include "backends/cpu/quantized/quantizers.h"
#include "ir/elements.h"
#include "ops/families/families.h"
#include "ops/operator_table.h"

namespace skewline::cpu {
namespace {

using Ops = std::vector<ElementOp>;

ElementOp loop(std::string_view name, DType dtype, std::vector<const Value*> operands,
               std::array<float, 2> parameters = {}) {
  const MapFunction vector = dtype == DType::Float32 ? find_vector_map(name) : nullptr;
  return {vector ? vector : find_scalar_map(name, dtype), std::move(operands), parameters};
}

Ops clip(const Node& node) {
  const Value* x = node.input(0);
  if (const auto bounds = clamp_bounds(node)) return {loop("Clamp", x->dtype, {x}, *bounds)};
  if (node.version < 11) return {};
  Ops ops{loop("Identity", x->dtype, {x})};
  if (node.input(1)) ops[0] = loop("Max", x->dtype, {x, node.input(1)});
  if (node.input(2)) ops.push_back(loop("Min", x->dtype, {nullptr, node.input(2)}));
  return ops;
}

Ops power(const Node& node) {
  const Value* base = node.input(0);
  const auto exponent = single_number(node.input(1)->tensor);
  if (base->dtype == DType::Float32 && (exponent == 2.0 || exponent == 3.0))
    return {loop(exponent == 2.0 ? "Square" : "Cube", base->dtype, {base})};
  return {{find_power(base->dtype, node.input(1)->dtype), {base, node.input(1)}}};
}

Ops variadic(const Node& node) {
  const std::string_view name = node.is("Sum") ? "Add" : std::string_view(node.type);
  const std::vector<Value*>& inputs = node.inputs();
  if (inputs.size() < 2 || inputs.size() > 3 || node.operands().size() != inputs.size()) return {};
  Ops ops{loop(name, inputs[0]->dtype, {inputs[0], inputs[1]})};
  if (inputs.size() == 3) ops.push_back(loop(name, inputs[0]->dtype, {nullptr, inputs[2]}));
  return ops;
}

Ops candidates(const Node& node) {
  const Attributes& attributes = node.attributes;
  const std::vector<const Value*> inputs(node.inputs().begin(), node.inputs().end());
  const DType dtype = node.input(node.is("Where") ? 1 : 0)->dtype;
  const auto one = [&](std::string_view name, std::array<float, 2> parameters = {}) {
    return Ops{loop(name, dtype, inputs, parameters)};
  };
  if (const auto op = code_op_for(node)) return {*op};
  if (node.is("Cast")) return {{find_cast(dtype, node.output()->dtype), inputs}};
  if (node.is("Clip")) return clip(node);
  if (node.is("Pow")) return power(node);
  if (node.is("Sum") || node.is("Min") || node.is("Max")) return variadic(node);
  if (node.is("Mod")) return one(attributes.integer("fmod", 0) != 0 ? "FMod" : "Mod");
  if (node.is("BitShift"))
    return one(attributes.string("direction", "") == "LEFT" ? "ShiftLeft" : "ShiftRight");
  if (node.is("Gelu")) return one(attributes.string("approximate", "none") == "tanh" ? "TanhGelu" : "Gelu");
  if (node.is("IsInf"))
    return one(node.type, {attributes.integer("detect_negative", 1) != 0 ? -INFINITY : NAN,
                           attributes.integer("detect_positive", 1) != 0 ? INFINITY : NAN});
  if (node.is("LeakyRelu")) return one(node.type, {attributes.real("alpha", 0.01F)});
  if (node.is("Swish")) return one(node.type, {attributes.real("alpha", 1)});
  if (node.domain == kMicrosoftDomain && node.type == "QuickGelu")
    return one("Swish", {attributes.real("alpha", 1.702F)});
  if (node.is("HardSigmoid"))
    return one(node.type, {attributes.real("alpha", 0.2F), attributes.real("beta", 0.5F)});
  return one(node.type);
}

}  // namespace

std::optional<std::array<float, 2>> clamp_bounds(const Node& node) {
  if (node.input(0)->dtype != DType::Float32) return std::nullopt;
  if (node.is("Relu")) return std::array{0.0F, INFINITY};
  if (!node.is("Clip")) return std::nullopt;
  // As the specification has it, an absent bound is the largest finite number.
  constexpr float kLargest = std::numeric_limits<float>::max();
  std::array bounds{node.attributes.real("min", -kLargest), node.attributes.real("max", kLargest)};
  for (const size_t side : {0, 1}) {
    if (!node.input(side + 1)) continue;
    const auto bound = single_number(node.input(side + 1)->tensor);
    if (!bound || std::isnan(*bound)) return std::nullopt;
    bounds[side] = static_cast<float>(*bound);
  }
  return bounds;
}

std::vector<ElementOp> element_ops_for(const Node& node) {
  const Ops ops = candidates(node);
  return std::ranges::all_of(ops, &ElementOp::function) ? ops : Ops{};
}

std::optional<MergedOp> merged_op_for(std::span<const Node* const> nodes) {
  const auto feeds_next = [&](size_t index) {
    const auto& uses = nodes[index]->output()->uses();
    return index + 1 < nodes.size() && uses.size() == 1 && uses.front().node == nodes[index + 1];
  };
  const Node& product = *nodes[0];
  if (!product.is("Mul") || product.output()->dtype != DType::Float32 || !feeds_next(0) ||
      !nodes[1]->is("Add"))
    return std::nullopt;
  const Value* term = nodes[1]->input(nodes[1]->input(0) == product.output() ? 1 : 0);
  const auto bounds = feeds_next(1) ? clamp_bounds(*nodes[2]) : std::nullopt;
  return MergedOp{loop(bounds ? "MulAddClamp" : "MulAdd", DType::Float32,
                       {product.input(0), product.input(1), term}, bounds.value_or(std::array<float, 2>{})),
                  bounds ? 3U : 2U};
}

std::vector<std::string_view> elementwise_types() {
  std::vector<std::string_view> types;
  for (const OpInfo& info : elementwise_ops()) {
    const auto has_loop = [&](DType dtype) { return loop(info.type, dtype, {}).function != nullptr; };
    const bool is_composed = info.type == "Cast" || info.type == "Clip" || info.type == "Sum" ||
                             info.type == "Pow" || info.type == "BitShift";
    if (is_composed || std::ranges::any_of(std::array{DType::Float32, DType::Int64, DType::Bool}, has_loop))
      types.push_back(info.type);
  }
  return types;
}

}  // namespace skewline::cpu
