#include <limits>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/lower/definitions.h"
#include "backends/cpu/lower/lowering.h"
#include "backends/cpu/matmul/half_weights.h"
#include "ops/operator_table.h"

// Narrow types are computed in a wider one.
namespace skewline::cpu {
namespace {

/// Marks a Cast that gives a result the half type that the model declares. Nodes that are widened themselves
/// read past it, so float32 is kept between them, as in ONNX Runtime. The model's own Casts always round.
constexpr const char* kRestoresType = "skewline.restores_type";

bool restores_type(const Node* cast) { return cast && cast->attributes.find(kRestoresType); }

DType widened(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

/// Tied weights reach one of their products through a Transpose.
const Value* constant_behind(const Value* value) {
  if (const Node* transpose = value->producer("Transpose")) value = transpose->input(0);
  return value->is_constant() && is_half(value->dtype) ? value : nullptr;
}

/// Small weights are faster in float32, and so are all but the largest that Winograd's algorithm could take.
bool keeps_weights_narrow(const Node& node) {
  const bool convolves = node.type == "Conv" || node.type == "FusedConv";
  const bool multiplies = node.type == "MatMul" || node.type == "Gemm" || node.type == "FusedMatMul" ||
                          node.type == "FusedGemm" || node.type == "GemmFastGelu" ||
                          (node.type == "Attention" && node.domain == kMicrosoftDomain);
  constexpr int64_t kLeastWeights = 1 << 15;
  constexpr int64_t kLeastInWindows = 1 << 19;
  const Value* weights = convolves || multiplies ? constant_behind(node.input(1)) : nullptr;
  if (!weights) return false;
  const bool has_window = convolves && volume(weights->tensor.shape(), 2) > 1;
  return weights->tensor.size() >= (has_window ? kLeastInWindows : kLeastWeights);
}

Operator widened_operator(const Node& node) {
  Operator wide = node;
  for (const char* name : {"to", "dtype", "output_dtype", "output_datatype"}) {
    const auto* code = node.attributes.find<int64_t>(name);
    if (code && is_half(static_cast<DType>(*code)))
      wide.attributes.set(name, static_cast<int64_t>(DType::Float32));
  }
  if (keeps_weights_narrow(node)) wide.attributes.set(kKeptAs, static_cast<int64_t>(node.input(1)->dtype));
  return wide;
}

/// It stays a recipe, so a weight is wide only while it is being packed.
Tensor widened_constant(const Tensor& constant) {
  if (!is_half(constant.dtype())) return constant;
  const auto recipe = [constant] {
    const Tensor halves = TensorStorage::transient(constant);
    Tensor floats(DType::Float32, halves.shape());
    widen_halves(halves.dtype(), TensorStorage::aligned(halves), halves.size(),
                 floats.mutable_data<float>().data());
    TensorStorage::release_pages(halves);
    return floats;
  };
  return TensorStorage::deferred(DType::Float32, constant.shape(), recipe,
                                 1 + TensorStorage::recipe_steps(constant));
}

Value* widened_operand(const Node& node, Value* operand, Builder& b) {
  if (const Node* before = b.producer(operand, "Cast"); restores_type(before) && !node.is("Cast"))
    return before->input(0);
  // A chain converts as it reads, so what is large need not be held twice.
  constexpr int64_t kMostInChain = 1 << 15;
  const Value* constant = constant_behind(operand);
  if (!constant || (has_trait(node, Trait::Elementwise) && constant->tensor.size() > kMostInChain))
    return cast(operand, widened(operand->dtype), b);
  Value* wide = b.constant(widened_constant(constant->tensor));
  return constant == operand ? wide : b.like(*operand->producer(), {wide});
}

/// A node that could move halves moves floats if it gets some, so that it does not come between two kernels.
bool moves_wide_results(const Node& node) {
  return !node.is("Cast") && !node.is("BitCast") &&
         std::ranges::any_of(node.operands(), [&](const Value* operand) {
           const Node* before = operand->producer("Cast");
           return restores_type(before) && &before->graph() == &node.graph() &&
                  before->placement == node.placement;
         });
}

bool has_form_in_float32(const Node& node) {
  // An embedding is widened after it has been looked up.
  if (!node.subgraphs().empty() || node.type == "EmbedLayerNormalization") return false;
  Graph trial;
  std::vector<Value*> inputs;
  for (const Value* input : node.inputs()) {
    inputs.push_back(!input ? nullptr
                     : input->is_constant()
                         ? trial.add_constant(widened_constant(input->tensor))
                         : trial.add_input({input->name, {widened(input->dtype), input->shape}}));
  }
  const Node& wide = trial.add_node(widened_operator(node), inputs, node.output_count());
  for (size_t index = 0; index < node.output_count(); ++index) {
    const Value& result = *node.output(index);
    wide.output(index)->set_facts({{widened(result.dtype), result.shape}});
    if (result.is_used()) trial.add_output({result.name}, wide.output(index));
  }
  return is_runnable(wide) || can_lower(wide);
}

bool runs_in_float32(const Node& node) {
  const auto holds_halves = [](const Value* value) { return is_half(value->dtype); };
  return (std::ranges::any_of(node.operands(), holds_halves) ||
          std::ranges::any_of(node.outputs(), holds_halves)) &&
         !is_runnable(node) && has_form_in_float32(node);
}

Replacement compute_in_float32(Node& node, Builder& b) {
  std::vector<Value*> inputs;
  for (Value* input : node.inputs()) inputs.push_back(input ? widened_operand(node, input, b) : nullptr);
  std::vector<Value*> results = b.node(widened_operator(node), inputs, node.output_count()).outputs();
  for (size_t index = 0; index < results.size(); ++index) {
    const DType declared = node.output(index)->dtype;
    if (!node.output(index)->is_used() || !is_half(declared)) continue;
    Attributes attributes{{"to", static_cast<int64_t>(declared)}};
    if (!node.is("Cast")) attributes.set(kRestoresType, int64_t{1});
    results[index] = b.op("Cast", {results[index]}, std::move(attributes));
  }
  return results;
}

bool interpolates_integers(const Node& node) {
  const std::string mode = node.attributes.string("mode", "nearest");
  return is_integer(node.input(0)->dtype) && bit_width(node.input(0)->dtype) <= 32 && !is_runnable(node) &&
         (mode == "nearest" || mode == "linear" || mode == "cubic");
}

/// A cubic curve overshoots, so the result is clamped too.
Replacement interpolate_in_floats(Node& node, Builder& b) {
  const DType dtype = node.input(0)->dtype;
  const DType wide = bit_width(dtype) == 8 ? DType::Float32 : DType::Float64;
  std::vector<Value*> inputs = node.inputs();
  inputs[0] = cast(inputs[0], wide, b);
  Value* result = b.op("Round", {b.like(node, inputs)});
  visit_numeric(dtype, [&]<class T>(T) {
    result = b.op("Clip", {result, b.scalar(wide, static_cast<double>(std::numeric_limits<T>::lowest())),
                           b.scalar(wide, static_cast<double>(std::numeric_limits<T>::max()))});
  });
  return cast(result, dtype, b);
}

}  // namespace

std::vector<Lowering> widening_lowerings() {
  return {{"compute-in-float32", {}, runs_in_float32, compute_in_float32},
          {"compute-contributed-in-float32", {}, runs_in_float32, compute_in_float32, kMicrosoftDomain},
          {"interpolate-in-floats", {"Resize", "Upsample"}, interpolates_integers, interpolate_in_floats}};
}

RuleSet widening_rules() {
  RuleSet rules;
  for (const Lowering& lowering : widening_lowerings()) rules.push_back(rule_of(lowering));
  // Not among the layout rules, which move Transposes past Casts the other way.
  const auto moves_floats = [](const Node& node) {
    return moves_wide_results(node) && has_form_in_float32(node);
  };
  rules.push_back(rule_of({"move-in-float32", {}, moves_floats, compute_in_float32}));
  return rules;
}

}  // namespace skewline::cpu
