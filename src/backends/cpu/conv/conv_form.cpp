#include "backends/cpu/conv/conv_form.h"

#include <algorithm>

#include "ops/fused.h"
#include "ops/windows.h"

namespace skewline::cpu {

bool ConvForm::is_depthwise() const {
  return has_constant_weights() && groups() == weights()->tensor.shape()[0] &&
         weights()->tensor.shape()[1] == 1;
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
