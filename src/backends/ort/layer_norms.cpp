#include "backends/ort/layer_norms.h"

#include "ops/axes.h"
#include "rewrite/driver.h"
#include "rewrite/rules.h"

namespace skewline::ort {
namespace {

Replacement centre(Node& norm, Builder& b) {
  Value* data = norm.input(0);
  if (!data->shape || data->dtype != DType::Float32 || norm.uses_extra_outputs()) return {};
  const Node* difference = data->producer("Sub");
  if (difference && difference->input(1)->producer("ReduceMean")) return {};
  const int64_t first = resolve_axis(norm.attributes.integer("axis", -1), data->rank());
  const Ints axes = axes_between(first, data->rank());
  std::vector<Value*> inputs = norm.inputs();
  inputs[0] = b.op("Sub", {data, b.reduce("ReduceMean", data, axes, true)});
  return b.like(norm, inputs);
}

}  // namespace

void use_centred_layer_norms(Module& part) {
  constexpr int kFirstWithBroadcasting = 7;
  constexpr int kFirstWithLayerNorm = 17;
  if (part.opset() < kFirstWithBroadcasting) return;
  if (part.opset() < kFirstWithLayerNorm)
    apply_rules(part, normalization_rules(), {.opset = kFirstWithLayerNorm});
  apply_rules(part, {Rule("centre-layer-norm", "").on({"LayerNormalization"}).replace(Rule::OnNode(centre))},
              {.opset = part.opset()});
}

}  // namespace skewline::ort
