#include "backends/cpu/conv/conv_form.h"

#include <algorithm>

#include "ops/fused.h"
#include "ops/windows.h"

namespace skewline::cpu {

bool has_conv_algorithm(const Node& conv) {
  if (kHasOneDnn) return true;
  // Lowering either multiplies the codes of quantized weights or folds them into constants.
  const Node* source = conv.input(1)->producer("DequantizeLinear");
  const bool is_quantized = source && std::ranges::all_of(source->operands(), &Value::is_constant);
  const Value* weights = is_quantized ? source->input(0) : conv.input(1);
  if (!weights->is_constant() || weights->tensor.size() == 0) return false;
  const Sizes& filters = weights->tensor.shape();
  return suits_depthwise_conv(conv, filters) || suits_direct_conv(conv, filters) ||
         suits_winograd_conv(conv, filters);
}

bool ConvForm::is_depthwise() const {
  return has_constant_weights() && suits_depthwise_conv(*conv, weights()->tensor.shape());
}

bool ConvForm::is_pointwise() const {
  return has_constant_weights() && groups() == 1 && volume(weights()->tensor.shape(), 2) == 1 &&
         std::ranges::all_of(conv->attributes.integers("pads"), [](int64_t pad) { return pad == 0; });
}

std::vector<ConvForm> conv_forms(Node& node) {
  std::vector<ConvForm> forms;
  for (const Node* member : members_of(node)) {
    if (member->is(kChannelsLastConv))
      forms.push_back({member, {}, nullptr});
    else
      forms.back().epilogue.push_back(member);
    forms.back().result = member->output();
  }
  return forms;
}

}  // namespace skewline::cpu
