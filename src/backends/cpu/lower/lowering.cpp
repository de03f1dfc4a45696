#include "backends/cpu/lower/lowering.h"

#include "backends/cpu/kernel.h"
#include "backends/cpu/lower/transposed_conv.h"
#include "ops/axes.h"
#include "ops/windows.h"

namespace skewline::cpu {
namespace {

constexpr int kMaxSpatialAxes = 3;

int image_rank(const Node& node) {
  if (node.is("Conv")) return node.input(1)->rank();
  return static_cast<int>(node.attributes.integers("kernel_shape").size()) + 2;
}

bool is_window(const Node& node) {
  // A pool's window may lie wholly in the padding only in models that no two runtimes agree on.
  const Ints kernel = node.attributes.integers("kernel_shape", {INT64_MAX});
  const bool overlaps =
      node.is("Conv") || std::ranges::all_of(node.attributes.integers("pads"),
                                             [&](int64_t pad) { return pad < std::ranges::max(kernel); });
  return image_rank(node) > 2 && image_rank(node) <= kMaxSpatialAxes + 2 && overlaps &&
         !node.uses_extra_outputs();
}

Replacement to_channels_last(Node& node, Builder& b) {
  Ints order = axes_between(1, image_rank(node) + 1);
  order.front() = 0;
  order.back() = 1;
  std::vector<Value*> inputs = node.inputs();
  inputs[0] = b.transpose(inputs[0], order);
  const std::string_view type = node.is("Conv")      ? kChannelsLastConv
                                : node.is("MaxPool") ? kChannelsLastMaxPool
                                                     : kChannelsLastAveragePool;
  return b.transpose(b.op(type, inputs, node.attributes), inverse_permutation(order));
}

bool has_spatial_axes(const Node& node) { return node.input(0)->rank() > 2; }

Replacement to_reduction(Node& node, Builder& b) {
  return b.reduce(node.is("GlobalMaxPool") ? "ReduceMax" : "ReduceMean", node.input(0),
                  axes_between(2, node.input(0)->rank()), true);
}

bool is_inference_norm(const Node& node) {
  return node.input(0)->rank() >= 2 && node.output_count() == 1 &&
         node.attributes.integer("training_mode", 0) == 0 && node.attributes.integer("spatial", 1) == 1;
}

Replacement batch_norm_to_arithmetic(Node& node, Builder& b) {
  Ints per_channel(node.input(0)->rank() - 1, 1);
  per_channel[0] = -1;
  const auto along_channels = [&](Value* parameter) { return b.reshape(parameter, per_channel); };
  Value* epsilon = b.scalar(DType::Float32, node.attributes.real("epsilon", 1e-5F));
  Value* scale = b.op("Div", {node.input(1), b.op("Sqrt", {b.op("Add", {node.input(4), epsilon})})});
  Value* centred = b.op("Sub", {node.input(0), along_channels(node.input(3))});
  return b.op("Add", {b.op("Mul", {centred, along_channels(scale)}), along_channels(node.input(2))});
}

Replacement gemm_to_matmul(Node& node, Builder& b) {
  const auto matrix = [&](size_t slot, const char* flag) {
    return node.attributes.integer(flag, 0) != 0 ? b.transpose(node.input(slot), {1, 0}) : node.input(slot);
  };
  const auto scaled = [&](Value* value, const char* name) {
    const float factor = node.attributes.real(name, 1);
    return factor == 1 ? value : b.op("Mul", {value, b.scalar(DType::Float32, factor)});
  };
  Value* product = scaled(b.op("MatMul", {matrix(0, "transA"), matrix(1, "transB")}), "alpha");
  // As in BLAS, C is not read when beta is 0.
  if (!node.input(2) || node.attributes.real("beta", 1) == 0) return product;
  return b.op("Add", {product, scaled(node.input(2), "beta")});
}

struct Lowering {
  const char* name;
  std::vector<std::string_view> types;
  bool (*accepts)(const Node&);
  Replacement (*rewrite)(Node&, Builder&);

  Rule rule() const { return Rule(name, "").on(types).replace(Rule::OnNode(rewrite)); }
};

const std::vector<Lowering>& layout_lowerings() {
  static const std::vector<Lowering> kLowerings{
      {"channels-last", {"Conv", "MaxPool", "AveragePool"}, is_window, to_channels_last},
      {"convolve-phases", {"ConvTranspose"}, has_equal_phases, convolve_phases},
      {"global-pool-as-reduction", {"GlobalAveragePool", "GlobalMaxPool"}, has_spatial_axes, to_reduction},
      {"batch-norm-as-arithmetic", {"BatchNormalization"}, is_inference_norm, batch_norm_to_arithmetic},
  };
  return kLowerings;
}

}  // namespace

bool can_lower(const Node& node) {
  if (!node.is_standard() || !has_only_float32(node)) return false;
  return node.is("Gemm") || std::ranges::any_of(layout_lowerings(), [&](const Lowering& lowering) {
           return std::ranges::count(lowering.types, node.type) > 0 && lowering.accepts(node);
         });
}

std::vector<std::string> native_operators() {
  std::vector<std::string> types{"Gemm"};
  for (const Lowering& lowering : layout_lowerings())
    types.insert(types.end(), lowering.types.begin(), lowering.types.end());
  for (const OpInfo& view : view_ops()) types.emplace_back(view.type);
  for (const KernelInfo& kernel : all_kernels()) {
    for (const std::string_view name : kernel.names) {
      if (find_op({std::string(name)}) && !name.starts_with(kInternalPrefix)) types.emplace_back(name);
    }
  }
  std::ranges::sort(types);
  return types;
}

RuleSet layout_rules() {
  RuleSet rules;
  for (const Lowering& lowering : layout_lowerings()) rules.push_back(lowering.rule());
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
