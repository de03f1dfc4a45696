#pragma once

#include "backends/cpu/kernel.h"

namespace skewline::cpu {

/// The members of a channels-last convolution, fused or not.
struct ConvForm {
  const Node* conv;
  std::vector<const Node*> epilogue;
  const Value* result;

  const Value* data() const { return conv->input(0); }
  const Value* weights() const { return conv->input(1); }
  const Value* bias() const { return conv->input(2); }
  int64_t groups() const { return conv->attributes.integer("group", 1); }
};

// The algorithms. Each of the first returns an empty kernel for a convolution that it does not suit.
Kernel load_pointwise_conv(const ConvForm& form, ThreadPool& pool);
Kernel load_depthwise_conv(const ConvForm& form, ThreadPool& pool);
Kernel load_winograd_conv(const ConvForm& form, ThreadPool& pool);
Kernel load_unfolded_conv(const ConvForm& form, ThreadPool& pool);
Kernel load_onednn_conv(const ConvForm& form);

}  // namespace skewline::cpu
