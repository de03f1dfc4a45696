#include "backends/ort/guards/optimizers.h"

#include <charconv>
#include <climits>

#include "backends/ort/setup.h"
#include "base/text.h"

namespace skewline::ort {
namespace {

struct Optimizer {
  std::string_view name;
  bool is_allowed = false;
};

/// Every rewrite that the library runs, up to the minor version below, as its verbose log names them. Those
/// that are allowed choose kernels and layouts, and algebra is left to our own rules. The quantized ones are
/// sound on the groups that `quantized_groups.h` lets them see.
constexpr auto kOptimizers = std::to_array<Optimizer>({
    {"Avx2WeightS8ToU8Transformer", true},
    {"ConstantFolding", true},
    {"ConvActivationFusion", true},
    {"ConvAddActivationFusion", true},
    {"DynamicQuantizeMatMulFusion", true},
    {"EnsureUniqueDQForNodeUnit", true},
    {"FuseFp16InitializerToFp32NodeTransformer", true},
    {"MatMulIntegerToFloatFusion", true},
    {"NchwcTransformer", true},
    {"NhwcTransformer", true},
    {"QDQS8ToU8Transformer", true},
    {"QDQSelectorActionTransformer", true},
    {"AttentionFusion"},
    {"BiasDropoutFusion"},
    {"BiasGeluFusion"},
    {"BiasSkipLayerNormFusion"},
    {"BiasSoftmaxFusion"},
    {"CommonSubexpressionElimination"},
    {"ConstantSharing"},
    {"DoubleQDQPairsRemover"},
    {"EmbedLayerNormFusion"},
    {"FastGeluFusion"},
    {"FreeDimensionOverrideTransformer"},
    {"GatherSliceToSplitFusion"},
    {"GatherToSliceFusion"},
    {"GeluFusionL1"},
    {"GeluFusionL2"},
    {"GemmActivationFusion"},
    {"GroupQueryAttentionFusion"},
    {"LayerNormFusionL1"},
    {"LayerNormFusionL2"},
    {"Level1_RuleBasedTransformer"},
    {"Level2_RuleBasedTransformer"},
    {"MatMulActivationFusion"},
    {"MatMulAddFusion"},
    {"MatMulNBitsFusion"},
    {"MatMulScaleFusion"},
    {"MatmulTransposeFusion"},
    {"QDQFinalCleanupTransformer"},
    {"QDQPropagationTransformer"},
    {"QuickGeluFusion"},
    {"ReshapeFusion"},
    {"SimplifiedLayerNormFusion"},
    {"SkipLayerNormFusion"},
    {"SliceConcatToSpaceToDepthFusion"},
    {"TransposeOptimizer"},
    {"TransposeOptimizer_CPUExecutionProvider"},
    {"WeightBiasQuantization"},
    {"WhereDummyDq"},
});
constexpr int kNewestListedVersion = 26;

bool are_all_optimizers_listed() {
  constexpr std::string_view kMajor = "1.";
  const std::string version = onnx_runtime_version();
  int minor = INT_MAX;
  if (version.starts_with(kMajor))
    std::from_chars(&version[kMajor.size()], version.data() + version.size(), minor);
  return minor <= kNewestListedVersion;
}

}  // namespace

void allow_sound_optimizers(Ort::SessionOptions& options) {
  // A newer library may have rewrites that cannot be turned off by a name that is known here.
  options.SetGraphOptimizationLevel(are_all_optimizers_listed() ? ORT_ENABLE_ALL : ORT_DISABLE_ALL);
  std::vector<std::string_view> refused;
  for (const Optimizer& optimizer : kOptimizers) {
    if (!optimizer.is_allowed) refused.push_back(optimizer.name);
  }
  // The separator is a semicolon, whatever the library's header says.
  options.AddConfigEntry("optimization.disable_specified_optimizers", join(refused, {}, ";").c_str());
  // Weights of four bits multiply activations in float32, and products of bytes do not saturate on AVX2.
  options.AddConfigEntry("session.qdq_matmulnbits_accuracy_level", "1");
  options.AddConfigEntry("session.x64quantprecision", "1");
}

}  // namespace skewline::ort
