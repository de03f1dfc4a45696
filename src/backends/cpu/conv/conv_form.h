#pragma once

#include "backends/cpu/conv/window.h"
#include "backends/cpu/kernels/kernel.h"

namespace skewline::cpu {

inline constexpr bool kHasOneDnn = SKEWLINE_ONEDNN;

/// Whether this build has an algorithm for the weights and groups of a convolution in any layout.
bool has_conv_algorithm(const Node& conv);

/// The members of a channels-last convolution, fused or not.
struct ConvForm {
  const Node* conv;
  std::vector<const Node*> epilogue;
  const Value* result;

  const Value* data() const { return conv->input(0); }
  const Value* weights() const { return conv->input(1); }
  const Value* bias() const { return conv->input(2); }
  int64_t groups() const { return conv->attributes.integer("group", 1); }
  bool has_constant_weights() const { return weights()->is_constant() && weights()->tensor.size() > 0; }
  /// Both with constant weights. A pointwise one may have strides, but no padding.
  bool is_depthwise() const;
  bool is_pointwise() const;
  /// A kernel that can write the result at a pitch, and needs its operands dense.
  Kernel writing_at_any_pitch(decltype(Kernel::plan) plan) const {
    return {.plan = std::move(plan),
            .takes_strides = [own = result](const Value* value, const Shapes&) { return value == own; }};
  }
};

/// One for each convolution in the node, in order.
std::vector<ConvForm> conv_forms(Node& node);

/// An image of fewer elements stays in the cache from one convolution to the next.
inline constexpr int64_t kLeastBlockElements = 140'000;

/// Convolutions of two spatial axes: a depthwise one with an unstrided pointwise one before it and up to two
/// after it, or two pointwise ones alone.
Kernel load_conv_block(const std::vector<ConvForm>& forms, KernelWeights& weights);

/// Where a Mul scales a channels-last map by a factor for each image and channel, the slot of that *gate*.
std::optional<size_t> gate_slot(const Node& product);
/// An unstrided pointwise convolution does, if it has few float32 weights.
bool takes_gate(const ConvForm& form);
/// For the two, fused.
Kernel load_gated_conv(Node& node, KernelWeights& weights);

/// A convolution counts as depthwise also if its groups divide a vector, and have as many outputs as inputs.
bool suits_depthwise_conv(const Node& conv, const Sizes& filters);
bool suits_winograd_conv(const Node& conv, const Sizes& filters);
bool suits_direct_conv(const Node& conv, const Sizes& filters);

// The algorithms. Each of the first returns an empty kernel for a convolution that it does not suit.
Kernel load_pointwise_conv(const ConvForm& form, KernelWeights& weights);
Kernel load_depthwise_conv(const ConvForm& form, KernelWeights& weights);
Kernel load_winograd_conv(const ConvForm& form, KernelWeights& weights);
Kernel load_line_winograd_conv(const ConvForm& form, KernelWeights& weights);
Kernel load_direct_conv(const ConvForm& form, KernelWeights& weights);
Kernel load_onednn_conv(const ConvForm& form, KernelWeights& weights);

// Both are for the weights that `load_direct_conv` has packed, in one group.
Thunk plan_unfolded_conv(const ConvForm& form, const Shapes& shapes);
Thunk plan_tapwise_conv(const ConvForm& form, const Shapes& shapes);
/// Whether so many taps read padding that it pays to leave them out.
bool suits_tapwise_conv(const Window& window);

/// For the gradient of a convolution's data, and for that of its weights.
Thunk plan_conv_gradient(const Node& node, const Shapes& shapes);

}  // namespace skewline::cpu
