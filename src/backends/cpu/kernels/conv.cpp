#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/matmul/half_weights.h"
#include "base/fail.h"
#include "ops/windows.h"

namespace skewline::cpu {
namespace {

Kernel load_conv(Node& node, KernelWeights& weights) {
  const std::vector<ConvForm> forms = conv_forms(node);
  if (forms.size() > 1) return load_conv_block(forms, weights);
  const ConvForm& form = forms.front();
  if (form.has_constant_weights()) {
    // Winograd's weights would take up to eight times the room.
    if (kept_type(*form.conv) != DType::Float32 && form.groups() == 1 && !form.is_pointwise())
      return load_direct_conv(form, weights);
    for (const auto load : {load_pointwise_conv, load_depthwise_conv, load_winograd_conv,
                            load_line_winograd_conv, load_direct_conv}) {
      if (Kernel kernel = load(form, weights); kernel.plan) return kernel;
    }
  }
#if SKEWLINE_ONEDNN
  return load_onednn_conv(form, weights);
#else
  fail("{} needs a build with oneDNN", form.conv->describe());
#endif
}

}  // namespace

std::vector<KernelInfo> conv_kernels() {
  std::vector<KernelInfo> kernels{{{kChannelsLastConv, kConvKind}, has_only_float32, load_conv},
                                  {{kGatedConvKind}, accepts_any, load_gated_conv}};
#if SKEWLINE_ONEDNN
  kernels.push_back(
      {{kConvDataGradient, kConvWeightGradient}, has_only_float32, load_nothing<plan_conv_gradient>});
#endif
  return kernels;
}

}  // namespace skewline::cpu
