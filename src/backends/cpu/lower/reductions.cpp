#include <cmath>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/lower/definitions.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// Another reduction, along the axes of `model`.
Value* reduce_like(const Node& model, const char* type, Value* x, Builder& b, bool keeps_axes = false) {
  Operator reduction = model;
  reduction.type = type;
  if (keeps_axes) reduction.attributes.set("keepdims", int64_t{1});
  std::vector<Value*> inputs = model.inputs();
  inputs[0] = x;
  return b.node(std::move(reduction), inputs).output();
}

/// Taking the largest away keeps the powers in range. An infinite one would leave NaN.
Value* log_sum_exp(const Node& node, Value* x, Builder& b) {
  Value* largest = reduce_like(node, "ReduceMax", x, b, true);
  Value* is_finite = b.op("Less", {b.op("Abs", {largest}), b.scalar(x->dtype, INFINITY)});
  Value* shift = b.op("Where", {is_finite, largest, b.scalar(x->dtype, 0)});
  Value* sum = reduce_like(node, "ReduceSum", b.op("Exp", {b.op("Sub", {x, shift})}), b);
  return b.op("Add", {b.op("Log", {sum}), reduce_like(node, "ReduceMax", shift, b)});
}

Replacement spell_out_reduction(Node& node, Builder& b) {
  const auto sum = [&](Value* terms) { return reduce_like(node, "ReduceSum", terms, b); };
  Value* x = node.input(0);
  if (node.is("ReduceL1")) return sum(b.op("Abs", {x}));
  if (node.is("ReduceSumSquare")) return sum(b.op("Mul", {x, x}));
  if (is_integer(x->dtype)) x = cast(x, DType::Float64, b);
  Value* result = node.is("ReduceL2")       ? b.op("Sqrt", {sum(b.op("Mul", {x, x}))})
                  : node.is("ReduceLogSum") ? b.op("Log", {sum(x)})
                                            : log_sum_exp(node, x, b);
  return cast(result, node.output()->dtype, b);
}

bool is_global_pool(const Node& node) {
  return has_wide_float_data(node) && node.input(0)->rank() > 2 && node.attributes.integer("p", 2) > 0;
}

Replacement global_pool_to_reduction(Node& node, Builder& b) {
  Value* x = node.input(0);
  const Ints axes = axes_between(2, x->rank());
  if (!node.is("GlobalLpPool"))
    return b.reduce(node.is("GlobalMaxPool") ? "ReduceMax" : "ReduceMean", x, axes, true);
  const auto power = static_cast<double>(node.attributes.integer("p", 2));
  Value* powers = b.op("Pow", {b.op("Abs", {x}), b.scalar(x->dtype, power)});
  return b.op("Pow", {b.reduce("ReduceSum", powers, axes, true), b.scalar(x->dtype, 1 / power)});
}

bool is_float64_softmax(const Node& node) {
  return node.input(0)->dtype == DType::Float64 && node.input(0)->shape;
}

Replacement spell_out_softmax(Node& node, Builder& b) {
  const auto [first, end] = softmax_axes(OpView(node));
  const Ints axes = axes_between(first, end);
  Value* shifted = b.op("Sub", {node.input(0), b.reduce("ReduceMax", node.input(0), axes, true)});
  Value* powers = b.op("Exp", {shifted});
  Value* sum = b.reduce("ReduceSum", powers, axes, true);
  return node.is("Softmax") ? b.op("Div", {powers, sum}) : b.op("Sub", {shifted, b.op("Log", {sum})});
}

}  // namespace

std::vector<Lowering> reduction_lowerings() {
  return {
      {"spell-out-reduction",
       {"ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"},
       has_numeric_data,
       spell_out_reduction},
      {"global-pool-as-reduction",
       {"GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"},
       is_global_pool,
       global_pool_to_reduction},
      {"spell-out-softmax", {"Softmax", "LogSoftmax"}, is_float64_softmax, spell_out_softmax},
  };
}

}  // namespace skewline::cpu
