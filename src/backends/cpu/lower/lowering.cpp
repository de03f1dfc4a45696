#include "backends/cpu/lower/lowering.h"

#include "backends/cpu/blocked/block_rules.h"
#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/dynamic/dynamic_kernel.h"
#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/lower/definitions.h"
#include "backends/cpu/lower/sinking.h"
#include "backends/cpu/lower/transposed_conv.h"
#include "backends/cpu/matmul/half_weights.h"
#include "backends/cpu/quantized/quantized_rules.h"
#include "backends/cpu/vector/gemm.h"
#include "ops/axes.h"
#include "ops/families/families.h"
#include "ops/windows.h"

namespace skewline::cpu {

// The families, each in the file of its name.
std::vector<Lowering> attention_lowerings();
std::vector<Lowering> einsum_lowerings();
std::vector<Lowering> normalization_lowerings();
std::vector<Lowering> reduction_lowerings();
std::vector<Lowering> widening_lowerings();
std::vector<Lowering> expansion_lowerings();
std::vector<Lowering> microsoft_attention_lowerings();
std::vector<Lowering> microsoft_layer_lowerings();
std::vector<Lowering> narrow_type_lowerings();
std::vector<Lowering> optimizer_lowerings();
std::vector<Lowering> patch_lowerings();
std::vector<Lowering> rearrangement_lowerings();
std::vector<Lowering> rotary_lowerings();

namespace {

constexpr int kMaxSpatialAxes = 3;

int image_rank(const Node& node) {
  if (node.is("Conv")) return node.input(1)->rank();
  return static_cast<int>(node.attributes.integers("kernel_shape").size()) + 2;
}

bool is_window(const Node& node) {
  // A pool whose window may lie wholly in the padding keeps its layout.
  const Ints kernel = node.attributes.integers("kernel_shape", {INT64_MAX});
  const bool overlaps =
      node.is("Conv") || std::ranges::all_of(node.attributes.integers("pads"),
                                             [&](int64_t pad) { return pad < std::ranges::max(kernel); });
  return has_only_float32(node) && image_rank(node) > 2 && image_rank(node) <= kMaxSpatialAxes + 2 &&
         overlaps && !node.uses_extra_outputs() && (!node.is("Conv") || has_conv_algorithm(node));
}

/// A dead channel's bias would make all its results subnormal.
Value* without_dead_channels(Value* bias, Builder& b) {
  if (!bias || !bias->is_constant()) return bias;
  Tensor flushed(DType::Float32, bias->tensor.shape());
  std::ranges::copy(bias->tensor.bytes(), flushed.mutable_bytes().begin());
  flush_dead_weights(flushed.mutable_data<float>().data(), flushed.size());
  return std::ranges::equal(flushed.bytes(), bias->tensor.bytes()) ? bias : b.constant(flushed);
}

Replacement to_channels_last(Node& node, Builder& b) {
  const Ints order = channels_last_order(image_rank(node));
  std::vector<Value*> inputs = node.inputs();
  inputs[0] = b.transpose(inputs[0], order);
  if (inputs.size() > 2) inputs[2] = without_dead_channels(inputs[2], b);
  const std::string_view type = node.is("Conv")      ? kChannelsLastConv
                                : node.is("MaxPool") ? kChannelsLastMaxPool
                                                     : kChannelsLastAveragePool;
  return b.transpose(b.op(type, inputs, node.attributes), inverse_permutation(order));
}

/// With channels last, each tap is a row of vectors.
bool has_many_float_channels(const Node& node) {
  constexpr int64_t kLeastChannels = 8;
  const Value& data = *node.input(0);
  return is_float32(&data) && is_float32(node.input(1)) && is_runnable(node) && data.rank() > 2 &&
         (!data.dim(1).is_constant() || data.dim(1).value() >= kLeastChannels);
}

Replacement sample_channels_last(Node& node, Builder& b) {
  const Ints order = channels_last_order(node.input(0)->rank());
  return b.transpose(
      b.op(kChannelsLastGridSample, {b.transpose(node.input(0), order), node.input(1)}, node.attributes),
      inverse_permutation(order));
}

bool averages_many_channels(const Node& node) {
  return node.attributes.string("mode", "avg") == "avg" && node.input(0)->rank() == 4 &&
         has_many_float_channels(node);
}

Replacement align_channels_last(Node& node, Builder& b) {
  constexpr const char* kCentres = "coordinate_transformation_mode";
  Attributes attributes = node.attributes;
  if (node.version < 16) attributes.set(kCentres, std::string("output_half_pixel"));
  const Ints order = channels_last_order(4);
  Value* pooled = b.op(kChannelsLastRoiAlign,
                       {b.transpose(node.input(0), order), node.input(1), node.input(2)}, attributes);
  return b.transpose(pooled, inverse_permutation(order));
}

bool is_phased(const Node& node) {
  return has_only_float32(node) && has_equal_phases(node) && has_conv_algorithm(node);
}

bool is_float_gemm(const Node& node) {
  return node.is("Gemm") && has_wide_float_data(node) && has_one_type(node);
}

Replacement gemm_to_matmul(Node& node, Builder& b) {
  const auto matrix = [&](size_t slot, const char* flag) {
    return node.attributes.integer(flag, 0) != 0 ? b.transpose(node.input(slot), {1, 0}) : node.input(slot);
  };
  const auto scaled = [&](Value* value, const char* name) {
    const float factor = node.attributes.real(name, 1);
    return factor == 1 ? value : b.op("Mul", {value, b.scalar(value->dtype, factor)});
  };
  Value* product =
      scaled(b.op("MatMul", {matrix(0, "transA"), matrix(1, "transB")}, storage_of(node)), "alpha");
  // As in BLAS, C is not read when beta is 0.
  if (!node.input(2) || node.attributes.real("beta", 1) == 0) return product;
  return b.op("Add", {product, scaled(node.input(2), "beta")});
}

std::vector<Lowering> window_lowerings() {
  return {{"channels-last", {"Conv", "MaxPool", "AveragePool"}, is_window, to_channels_last},
          {"sample-channels-last", {"GridSample"}, has_many_float_channels, sample_channels_last},
          {"align-channels-last", {"RoiAlign"}, averages_many_channels, align_channels_last},
          {"convolve-phases", {"ConvTranspose"}, is_phased, convolve_phases}};
}

const std::vector<Lowering>& all_lowerings() {
  static const auto kLowerings = [] {
    std::vector<Lowering> lowerings;
    // The first that accepts a node rewrites it, so the last two, which are tried on any, come last.
    for (const auto family :
         {block_lowerings, quantized_lowerings, window_lowerings, attention_lowerings, einsum_lowerings,
          normalization_lowerings, reduction_lowerings, patch_lowerings, rearrangement_lowerings,
          narrow_type_lowerings, optimizer_lowerings, rotary_lowerings, microsoft_layer_lowerings,
          microsoft_attention_lowerings, widening_lowerings, expansion_lowerings})
      std::ranges::move(family(), std::back_inserter(lowerings));
    return lowerings;
  }();
  return kLowerings;
}

}  // namespace

bool can_lower(const Node& node) {
  if (!std::ranges::all_of(node.operands(), &Value::is_tensor)) return false;
  return is_float_gemm(node) || std::ranges::any_of(all_lowerings(), [&](const Lowering& lowering) {
           return lowering.applies_to(node);
         });
}

std::vector<std::string> native_operators() {
  std::vector<std::string> types{"Gemm", "If", "Loop", "Scan"};
  for (const DynamicKernel& kernel : all_dynamic_kernels()) {
    if (kernel.domain.empty() && !kernel.type.starts_with(kInternalPrefix)) types.emplace_back(kernel.type);
  }
  for (const Lowering& lowering : all_lowerings()) {
    if (lowering.domain.empty()) types.insert(types.end(), lowering.types.begin(), lowering.types.end());
  }
  for (const OpInfo& view : view_ops()) types.emplace_back(view.type);
  for (const KernelInfo& kernel : all_kernels()) {
    for (const std::string_view name : kernel.names) {
      if (find_op({std::string(name)}) && !name.starts_with(kInternalPrefix)) types.emplace_back(name);
    }
  }
  std::ranges::sort(types);
  types.erase(std::unique(types.begin(), types.end()), types.end());
  return types;
}

RuleSet layout_rules() {
  RuleSet rules;
  for (const Lowering& lowering : all_lowerings()) rules.push_back(rule_of(lowering));
  std::ranges::move(transpose_sinking_rules(), std::back_inserter(rules));
  return rules;
}

RuleSet swish_rules() {
  constexpr Var kX{"x"};
  return {
      Rule("recognize-swish", "").match(kX * op("Sigmoid", {kX})).replace([=](const Match& m, Builder& b) {
        return is_float32(m[kX]) ? b.op("Swish", {m[kX]}) : nullptr;
      })};
}

RuleSet gemm_rules() {
  return {Rule("gemm-as-matmul", "").on({"Gemm"}).replace(Rule::OnNode(gemm_to_matmul))};
}

}  // namespace skewline::cpu
