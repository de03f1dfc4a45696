// The operators of ONNX Runtime that its exporters and optimizers write.
#include <numbers>

#include "autodiff/gradient_rule.h"
#include "base/fail.h"
#include "ops/gradients/training_ops.h"
#include "ops/operator_table.h"

namespace skewline::train {
namespace {

/// A standard operator needs the module's opset to have it, unless it is never written.
Term recent_op(const Backward& g, int since, std::string type, const std::vector<Value*>& inputs,
               Attributes attributes) {
  Builder& builder = *g.x().builder;
  if (builder.opset() < since && !g.may_use_our_kernels()) return {};
  Operator recent{.type = std::move(type),
                  .version = std::max(builder.opset(), since),
                  .attributes = std::move(attributes)};
  return g.x().with(builder.node(std::move(recent), inputs).output());
}

Term layer_norm(const Backward& g, Term x, Term scale, bool is_centred, float usual_epsilon) {
  constexpr int kFirstWithLayerNorm = 17;
  constexpr int kFirstWithRmsNorm = 23;
  const int64_t axis = resolve_axis(g.attributes().integer("axis", -1), x->rank());
  const float epsilon = g.attributes().real("epsilon", usual_epsilon);
  if (const Term whole = recent_op(g, is_centred ? kFirstWithLayerNorm : kFirstWithRmsNorm,
                                   is_centred ? "LayerNormalization" : "RMSNormalization",
                                   {x.value, scale.value}, {{"axis", axis}, {"epsilon", epsilon}}))
    return whole;
  const Ints axes = axes_between(axis, x->rank());
  const Term wide = x->dtype == DType::Float64 ? x : cast(x, DType::Float32);
  const Term centred = is_centred ? wide - mean(wide, axes) : wide;
  return cast(centred / op("Sqrt", {mean(centred * centred, axes) + epsilon}), scale->dtype) * scale;
}

std::vector<Term> simplified_norm(const Backward& g) { return {layer_norm(g, g.x(), g.x(1), false, 1e-5F)}; }

std::vector<Term> skip_norm(const Backward& g) {
  const bool is_centred = g.node().type == "SkipLayerNormalization";
  const Term bias = g.x(is_centred ? 4 : 3);
  const Term total = bias ? g.x() + g.x(1) + bias : g.x() + g.x(1);
  const Term normal = layer_norm(g, total, g.x(2), is_centred, 1e-12F);
  return {is_centred && g.x(3) ? normal + g.x(3) : normal, {}, {}, total};
}

std::vector<Term> contributed_gelu(const Backward& g) {
  constexpr int kFirstWithGelu = 20;
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const Term x = g.x(1) ? g.x() + g.x(1) : g.x();
  if (g.node().type == "QuickGelu") return {x * op("Sigmoid", {x * g.attributes().real("alpha", 1.702F)})};
  const bool is_fast = g.node().type == "FastGelu";
  if (const Term whole = recent_op(g, kFirstWithGelu, "Gelu", {x.value},
                                   {{"approximate", std::string(is_fast ? "tanh" : "none")}}))
    return {whole};
  const Term curve = is_fast ? op("Tanh", {x * (x * x * 0.044715 + 1) * (sqrt2 * inv_sqrtpi)})
                             : op("Erf", {x * (1 / sqrt2)});
  return {x * (curve + 1) * 0.5};
}

void blocked_product(Backward& g) {
  enum Input : uint8_t { kCodes = 1, kScales, kZeros, kGroups, kBias };
  if (g.wants(kScales) || g.wants(kZeros))
    fail("the scales and zero points of its weights cannot be trained");
  g.give_summed(kBias, g.dy());
  const int64_t bits = g.attributes().integer("bits", 4);
  if (g.may_use_our_kernels() && (bits == 2 || bits == 4 || bits == 8) && !g.x(kGroups) &&
      g.x(kCodes)->dtype == DType::UInt8 && (!g.x(kZeros) || g.x(kZeros)->dtype == DType::UInt8) &&
      g.attributes().integer("block_size", 0) % 16 == 0 && g.attributes().integer("weight_prepacked", 0) == 0)
    return g.give(
        0, op(kBlockedProductGradient, {g.dy(), g.x(kCodes), g.x(kScales), g.x(kZeros)}, g.attributes()));

  // The operator itself gives its weights as floats, as its product with the identity.
  Operator exact = g.node();
  exact.attributes.erase("accuracy_level");
  std::vector<Value*> inputs = g.node().inputs();
  inputs.resize(std::min<size_t>(inputs.size(), kBias));
  inputs[0] = identity_matrix(g.x().integers({g.attributes().integer("K", 0)}), g.x()->dtype).value;
  g.give(0, op("MatMul", {g.dy(), transpose(g.x().with(g.x().builder->node(exact, inputs).output()))}));
}

}  // namespace

std::vector<GradientRule> contributed_gradients() {
  constexpr size_t kAll = GradientRule::kAllInputs;
  std::vector<GradientRule> rules{
      {.types = {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"},
       .smooth_inputs = kAll,
       .spell_out = skip_norm},
      {.types = {"Gelu", "BiasGelu", "FastGelu", "QuickGelu"},
       .smooth_inputs = kAll,
       .spell_out = contributed_gelu},
      {{"MatMulNBits"}, kAll, blocked_product},
  };
  for (GradientRule& rule : rules) rule.domain = kMicrosoftDomain;
  // It stands in ONNX's own domain, though no opset has it.
  rules.push_back(
      {.types = {"SimplifiedLayerNormalization"}, .smooth_inputs = kAll, .spell_out = simplified_norm});
  return rules;
}

}  // namespace skewline::train
