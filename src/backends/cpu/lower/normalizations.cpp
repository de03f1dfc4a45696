#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/lower/definitions.h"
#include "ops/axes.h"
#include "ops/families/moments.h"

namespace skewline::cpu {
namespace {

/// The variance comes from a second pass, since the mean of squares less the square of the mean cancels.
struct Moments {
  Moments(Value* x, const Ints& axes, bool subtracts_mean, Builder& b)
      : mean(subtracts_mean ? b.reduce("ReduceMean", x, axes, true) : nullptr),
        centred(mean ? b.op("Sub", {x, mean}) : x),
        variance(b.reduce("ReduceMean", b.op("Mul", {centred, centred}), axes, true)) {}

  Value* mean;
  Value* centred;
  Value* variance;
};

Value* deviation_of(const Node& norm, Value* variance, Builder& b) {
  return b.op("Sqrt",
              {b.op("Add", {variance, b.scalar(variance->dtype, norm.attributes.real("epsilon", 1e-5F))})});
}

Value* along_channels(Value* parameter, int rank, Builder& b) {
  Ints sizes(rank - 1, 1);
  sizes[0] = -1;
  return b.reshape(parameter, sizes);
}

Value* scaled_and_shifted(const Node& norm, Value* x, Value* scale, Builder& b) {
  return b.op("Add", {b.op("Mul", {x, scale}), along_channels(norm.input(2), norm.input(0)->rank(), b)});
}

bool has_channels(const Node& node) {
  return has_wide_float_data(node) && has_one_type(node) && node.input(0)->rank() >= 2;
}

bool is_inference_norm(const Node& node) {
  return has_channels(node) && node.output_count() == 1 && node.attributes.integer("training_mode", 0) == 0 &&
         node.attributes.integer("spatial", 1) == 1;
}

Replacement spell_out_batch_norm(Node& node, Builder& b) {
  const int rank = node.input(0)->rank();
  Value* scale = b.op("Div", {node.input(1), deviation_of(node, node.input(4), b)});
  Value* centred = b.op("Sub", {node.input(0), along_channels(node.input(3), rank, b)});
  return scaled_and_shifted(node, centred, along_channels(scale, rank, b), b);
}

/// Older opsets, in which more outputs than one mean training, leave open which statistics those are.
bool is_training_norm(const Node& node) {
  return has_channels(node) && node.attributes.integer("training_mode", 0) != 0;
}

Replacement spell_out_training_norm(Node& node, Builder& b) {
  Value* x = node.input(0);
  Ints axes = axes_between(1, x->rank());
  axes[0] = 0;
  const Moments moments(x, axes, true, b);
  const double momentum = node.attributes.real("momentum", 0.9F);
  const auto running = [&](Value* old, Value* fresh) {
    return b.op("Add", {b.op("Mul", {old, b.scalar(x->dtype, momentum)}),
                        b.op("Mul", {b.reshape(fresh, {-1}), b.scalar(x->dtype, 1 - momentum)})});
  };
  Value* scale =
      b.op("Div", {along_channels(node.input(1), x->rank(), b), deviation_of(node, moments.variance, b)});
  return std::vector{scaled_and_shifted(node, moments.centred, scale, b),
                     running(node.input(3), moments.mean), running(node.input(4), moments.variance)};
}

bool has_positions(const Node& node) { return has_channels(node) && node.input(0)->rank() > 2; }

/// The data keeps its shape, so it can stay in the layout of the convolutions around it.
Value* normalize_by_moments(const Node& norm, Attributes grouping, Builder& b) {
  grouping.set("axis", int64_t{1});
  Value* x = norm.input(0);
  const Node& moments =
      b.node({.type = std::string(kGroupMoments), .attributes = std::move(grouping)}, {x}, 2);
  Value* scale =
      b.op("Div", {along_channels(norm.input(1), x->rank(), b), deviation_of(norm, moments.output(1), b)});
  return scaled_and_shifted(norm, b.op("Sub", {x, moments.output(0)}), scale, b);
}

Replacement spell_out_instance_norm(Node& node, Builder& b) {
  if (has_only_float32(node)) return normalize_by_moments(node, {}, b);
  const int rank = node.input(0)->rank();
  const Moments moments(node.input(0), axes_between(2, rank), true, b);
  Value* scale =
      b.op("Div", {along_channels(node.input(1), rank, b), deviation_of(node, moments.variance, b)});
  return scaled_and_shifted(node, moments.centred, scale, b);
}

bool has_groups(const Node& node) {
  return has_channels(node) && node.attributes.integer("num_groups", 0) > 0;
}

Replacement spell_out_group_norm(Node& node, Builder& b) {
  if (has_only_float32(node))
    return normalize_by_moments(node, {{"groups", node.attributes.integer("num_groups", 0)}}, b);
  Value* x = node.input(0);
  Value* groups = b.integers({node.attributes.integer("num_groups", 0)});
  Value* members = b.op("Div", {size_of(x, 1, b), groups});
  Value* length = b.op("Mul", {members, size_of(x, 2, x->rank(), b)});
  const Moments moments(reshaped(x, {size_of(x, 0, b), groups, length}, b), {2}, true, b);
  Value* normal = b.op("Div", {moments.centred, deviation_of(node, moments.variance, b)});
  return scaled_and_shifted(node, reshaped(normal, {b.op("Shape", {x})}, b),
                            along_channels(node.input(1), x->rank(), b), b);
}

bool is_layer_norm_without_kernel(const Node& node) {
  const bool has_axes = node.input(0)->shape || node.attributes.integer("axis", -1) == -1;
  return has_wide_float_data(node) && has_one_type(node) && has_axes && !is_runnable(node);
}

Replacement spell_out_layer_norm(Node& node, Builder& b) {
  Value* x = node.input(0);
  const Ints axes =
      x->shape ? axes_between(resolve_axis(node.attributes.integer("axis", -1), x->rank()), x->rank())
               : Ints{-1};
  const Moments moments(x, axes, node.is("LayerNormalization"), b);
  Value* inverse = b.op("Reciprocal", {deviation_of(node, moments.variance, b)});
  Value* scaled = b.op("Mul", {b.op("Mul", {moments.centred, inverse}), node.input(1)});
  std::vector results{node.input(2) ? b.op("Add", {scaled, node.input(2)}) : scaled, moments.mean, inverse};
  for (size_t index = 1; index < node.output_count(); ++index)
    results[index] = cast(cast(results[index], DType::Float32, b), node.output(index)->dtype, b);
  return results;
}

Replacement spell_out_mean_variance_norm(Node& node, Builder& b) {
  constexpr double kEpsilon = 1e-9;
  Value* x = node.input(0);
  const Moments moments(x, node.attributes.integers("axes", {0, 2, 3}), true, b);
  return b.op("Div", {moments.centred,
                      b.op("Add", {b.op("Sqrt", {moments.variance}), b.scalar(x->dtype, kEpsilon)})});
}

/// A line of zeros stays as it is.
Replacement spell_out_lp_norm(Node& node, Builder& b) {
  Value* x = node.input(0);
  Value* norm = b.reduce(node.attributes.integer("p", 2) == 1 ? "ReduceL1" : "ReduceL2", x,
                         {node.attributes.integer("axis", -1)}, true);
  Value* is_zero = b.op("Equal", {norm, b.scalar(x->dtype, 0)});
  return b.op("Div", {x, b.op("Where", {is_zero, b.scalar(x->dtype, 1), norm})});
}

bool has_neighbourhood(const Node& node) {
  return has_positions(node) && node.attributes.integer("size", 0) > 0;
}

/// Each window of channels is summed anew. A running sum would lose the small ones after a large one.
Replacement spell_out_local_response_norm(Node& node, Builder& b) {
  Value* x = node.input(0);
  const int64_t size = node.attributes.integer("size", 0);
  // The batch stays, and the channels become the one spatial axis of a pool.
  Value* lines =
      reshaped(b.op("Mul", {x, x}), {size_of(x, 0, b), size_of(x, 1, b), size_of(x, 2, x->rank(), b)}, b);
  Value* means = b.op("AveragePool", {b.transpose(lines, {0, 2, 1})},
                      {{"kernel_shape", Ints{size}},
                       {"pads", Ints{(size - 1) / 2, size / 2}},
                       {"count_include_pad", int64_t{1}}});
  const auto number = [&](const char* name, float absent) {
    return b.scalar(x->dtype, node.attributes.real(name, absent));
  };
  Value* energy =
      b.op("Mul", {reshaped(b.transpose(means, {0, 2, 1}), {b.op("Shape", {x})}, b), number("alpha", 1e-4F)});
  return b.op("Div", {x, b.op("Pow", {b.op("Add", {energy, number("bias", 1)}), number("beta", 0.75F)})});
}

}  // namespace

std::vector<Lowering> normalization_lowerings() {
  return {
      {"spell-out-batch-norm", {"BatchNormalization"}, is_inference_norm, spell_out_batch_norm},
      {"spell-out-training-norm", {"BatchNormalization"}, is_training_norm, spell_out_training_norm},
      {"spell-out-instance-norm", {"InstanceNormalization"}, has_positions, spell_out_instance_norm},
      {"spell-out-group-norm", {"GroupNormalization"}, has_groups, spell_out_group_norm},
      {"spell-out-layer-norm",
       {"LayerNormalization", "RMSNormalization"},
       is_layer_norm_without_kernel,
       spell_out_layer_norm},
      {"spell-out-mean-variance-norm",
       {"MeanVarianceNormalization"},
       has_wide_float_data,
       spell_out_mean_variance_norm},
      {"spell-out-lp-norm", {"LpNormalization"}, has_wide_float_data, spell_out_lp_norm},
      {"spell-out-local-response-norm", {"LRN"}, has_neighbourhood, spell_out_local_response_norm},
  };
}

}  // namespace skewline::cpu
