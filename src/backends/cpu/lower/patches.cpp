#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/lower/definitions.h"
#include "ops/axes.h"
#include "ops/families/sampling.h"

// Convolutions that are a product over whole windows, and a kernel that spreads or collects those.
namespace skewline::cpu {
namespace {

/// Empty if it is not known.
Ints kernel_of(const Node& node) {
  const Value& weights = *node.input(1);
  if (weights.rank() < 3) return {};
  const Ints kernel =
      constants_of(std::span(*weights.shape).subspan(2)).value_or(node.attributes.integers("kernel_shape"));
  return std::ssize(kernel) == weights.rank() - 2 ? kernel : Ints();
}

Attributes with_kernel(const Node& node) {
  Attributes attributes = node.attributes;
  attributes.set("kernel_shape", kernel_of(node));
  return attributes;
}

Ints channels_to_end(const Node& node) { return channels_last_order(node.input(1)->rank()); }

bool has_known_kernel(const Node& node) {
  return has_wide_float_data(node) && has_one_type(node) && !kernel_of(node).empty() &&
         node.attributes.integer("group", 1) > 0;
}

/// What each place of channels-last data gives to each tap and channel of the result, in that order.
Value* windows_of(const Node& node, Value* x, Builder& b) {
  Value* weights = node.input(1);
  const int rank = weights->rank();
  const int64_t group_count = node.attributes.integer("group", 1);
  Value* groups = b.integers({group_count});
  Value* inputs = b.op("Div", {size_of(weights, 0, b), groups});
  Value* outputs = size_of(weights, 1, b);
  Value* taps = size_of(weights, 2, rank, b);
  Value* columns = size_of(weights, 1, rank, b);
  if (group_count == 1) {
    Value* by_tap = b.transpose(reshaped(weights, {inputs, outputs, taps}, b), {0, 2, 1});
    return b.op("MatMul", {x, reshaped(by_tap, {inputs, columns}, b)});
  }
  Value* places = size_of(x, 0, rank - 1, b);
  Value* products = nullptr;
  if (weights->dim(0) == group_count && weights->dim(1) == 1) {
    products = b.op("Mul", {reshaped(x, {places, b.integers({1}), groups}, b),
                            b.transpose(reshaped(weights, {groups, taps}, b), {1, 0})});
  } else {
    Value* rows = b.transpose(reshaped(x, {places, groups, inputs}, b), {1, 0, 2});
    Value* by_group = b.op("MatMul", {rows, reshaped(weights, {groups, inputs, columns}, b)});
    products = b.transpose(reshaped(by_group, {groups, places, outputs, taps}, b), {1, 3, 0, 2});
  }
  return reshaped(products, {b.op("Shape", {x}, {{"end", int64_t{-1}}}), b.op("Mul", {columns, groups})}, b);
}

Replacement multiply_and_overlap(Node& node, Builder& b) {
  const Ints order = channels_to_end(node);
  Value* result =
      b.op(kOverlapAdd, {windows_of(node, b.transpose(node.input(0), order), b)}, with_kernel(node));
  if (node.input(2)) result = b.op("Add", {result, node.input(2)});
  return b.transpose(result, inverse_permutation(order));
}

bool deforms_few_axes(const Node& node) {
  return kHasOneDnn && has_only_float32(node) && has_known_kernel(node) && kernel_of(node).size() <= 3;
}

Replacement sample_and_multiply(Node& node, Builder& b) {
  const Ints order = channels_to_end(node);
  Value* weights = node.input(1);
  const int rank = weights->rank();
  Value* windows = b.op(kDeformedWindows, {b.transpose(node.input(0), order), node.input(2), node.input(4)},
                        with_kernel(node));
  Value* pointwise = reshaped(
      weights, {size_of(weights, 0, b), size_of(weights, 1, rank, b), b.integers(Ints(rank - 2, 1))}, b);
  return b.op("Conv", {b.transpose(windows, inverse_permutation(order)), pointwise, node.input(3)},
              {{"group", node.attributes.integer("group", 1)}});
}

}  // namespace

std::vector<Lowering> patch_lowerings() {
  return {{"multiply-and-overlap", {"ConvTranspose"}, has_known_kernel, multiply_and_overlap},
          {"sample-and-multiply", {"DeformConv"}, deforms_few_axes, sample_and_multiply}};
}

}  // namespace skewline::cpu
