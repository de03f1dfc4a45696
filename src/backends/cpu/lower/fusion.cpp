#include "backends/cpu/lower/fusion.h"

#include "backends/cpu/blocked/block_rules.h"
#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/elementwise/chain.h"
#include "backends/cpu/lower/siblings.h"
#include "backends/cpu/matmul/matmul_form.h"
#include "backends/cpu/quantized/quantized_rules.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "ops/fused.h"
#include "ops/windows.h"
#include "rewrite/fuser.h"

namespace skewline::cpu {
namespace {

bool is_chain(const Node& node) {
  return fused_kind(node) == kChainKind || (has_trait(node, Trait::Elementwise) && find_kernel(node));
}

/// Whether the consumer's work can be done on each piece of the producer's result. If it broadcast that
/// result, the producer's work would be repeated.
bool continues(Node& producer, Node& consumer) {
  return is_chain(consumer) && producer.output()->has_shape_of(*consumer.output()) &&
         members_of(producer).size() + members_of(consumer).size() <= Chain::kMaxNodes;
}

std::string choose_chain(Node& producer, Node& consumer, size_t) {
  // Shape arithmetic stays visible, since it is done when shapes are planned.
  return std::string(
      is_chain(producer) && !producer.output()->elements && continues(producer, consumer) ? kChainKind : "");
}

bool is_matmul(const Node& node) {
  return (node.is("MatMul") && is_float32(node.output())) || fused_kind(node) == kMatMulKind;
}
bool is_conv(const Node& node) { return node.is(kChannelsLastConv) || fused_kind(node) == kConvKind; }

std::string choose_epilogue(Node& producer, Node& consumer, size_t) {
  if (!continues(producer, consumer) || !is_float32(consumer.output())) return "";
  if (is_conv(producer)) return std::string(kConvKind);
  if (is_block_product(producer)) return std::string(kBlockProductKind);
  return std::string(is_matmul(producer) && MatMulForm(producer).takes_epilogue() ? kMatMulKind : "");
}

/// Whether the node is Where(IsNaN(x), 0, x).
bool is_nan_guard(Node& node) {
  const std::vector<Node*> members = members_of(node);
  if (members.size() != 2 || !members[0]->is("IsNaN") || !members[1]->is("Where")) return false;
  const Node& choice = *members[1];
  return choice.input(0) == members[0]->output() && choice.input(2) == members[0]->input(0) &&
         single_number(choice.input(1)->tensor) == 0 && choice.output()->has_shape_of(*choice.input(2));
}

/// Whether the node only groups a stack's batches in another way, by a target that is no data.
bool regroups_batches(const Node& node) {
  const auto is_known = [](const Value* operand) {
    return operand->is_constant() ||
           (operand->elements && std::ranges::none_of(*operand->elements, &Dim::is_unknown));
  };
  if (!has_trait(node, Trait::View) || (node.input(1) && !is_known(node.input(1)))) return false;
  const Value& from = *node.input(0);
  const Value& to = *node.output();
  return std::min(from.rank(), to.rank()) >= 2 && from.dim(-1) == to.dim(-1) && from.dim(-2) == to.dim(-2);
}

/// Exporters that keep batch and heads on one axis part them for the mask, and then join them again.
bool leads_back_to_softmax(Node* node, const Value& scores) {
  for (size_t steps = 0; node && steps < Chain::kMaxNodes; ++steps) {
    if (node->is("Softmax")) return node->output()->has_shape_of(scores);
    if (!is_chain(*node) && !regroups_batches(*node)) return false;
    node = node->output()->sole_user();
  }
  return false;
}

std::string choose_attention(Node& producer, Node& consumer, size_t slot) {
  if (!is_matmul(producer) || !is_float32(consumer.output())) return "";
  const MatMulForm form(producer);
  const Value& scores = *producer.output();
  if (form.has_packed_weights() || !form.has_matrix_operands()) return "";
  if (regroups_batches(consumer)) {
    const bool has_room = form.takes_epilogue() && form.epilogue.size() < Chain::kMaxNodes;
    return std::string(has_room && form.first->input(1)->rank() > 2 &&
                               leads_back_to_softmax(&consumer, *form.first->output())
                           ? kMatMulKind
                           : "");
  }
  if (consumer.is("Softmax"))
    return std::string(form.takes_epilogue() && form.keeps_batches() &&
                               softmax_axes(OpView(consumer)).first == scores.rank() - 1
                           ? kMatMulKind
                           : "");
  if (!form.softmax || form.second || form.transpose) return "";
  if (is_nan_guard(consumer)) return std::string(kMatMulKind);
  if (!consumer.is("MatMul") || slot != 0) return "";
  // The second product must not broadcast the weights of the first.
  const Value& result = *consumer.output();
  const bool same_rows = consumer.input(1)->rank() >= 2 && result.rank() == scores.rank() &&
                         std::equal(scores.shape->begin(), scores.shape->end() - 1, result.shape->begin());
  return std::string(same_rows ? kMatMulKind : "");
}

std::string choose_strides(Node& producer, Node& consumer, size_t slot) {
  if (producer.is("Transpose") && is_matmul(consumer)) {
    const Graph* body = fused_body(consumer);
    const auto is_factor = [](const Use& use) { return use.node->is("MatMul"); };
    const bool only_multiplied = !body || std::ranges::all_of(body->inputs()[slot]->uses(), is_factor);
    // Rows for packed weights are read in place, so they must be dense.
    const bool suits_kernel = producer.input(0)->is_constant() || !MatMulForm(consumer).has_packed_weights();
    return std::string(only_multiplied && suits_kernel ? kMatMulKind : "");
  }
  if (!consumer.is("Transpose") || !is_matmul(producer)) return "";
  const MatMulForm form(producer);
  const auto order = permutation_of(OpView(consumer));
  const bool keeps_rows = order && !order->empty() && order->back() == std::ssize(*order) - 1;
  return std::string(keeps_rows && form.keeps_batches() && form.has_matrix_operands() &&
                             !form.has_packed_weights() && !form.transpose
                         ? kMatMulKind
                         : "");
}

/// A letter for each member of a block: d for depthwise, and p for pointwise.
std::string spell(const std::vector<ConvForm>& forms) {
  // Each row of a block reads all its weights, which must stay in the cache too.
  constexpr int64_t kMostWeights = 65536;
  std::string kinds;
  for (const ConvForm& form : forms) {
    const bool suits = form.is_pointwise() && form.weights()->tensor.size() <= kMostWeights &&
                       form.conv->attributes.integers("strides", {1, 1}) == Ints{1, 1};
    kinds += form.is_depthwise() ? 'd' : suits ? 'p' : '?';
  }
  return kinds;
}

/// Whether the node's operand at `slot` is the data of its first convolution, and nothing else.
bool only_convolves(const Node& node, size_t slot, const ConvForm& first) {
  const Value* read = fused_body(node) ? fused_body(node)->inputs()[slot] : node.input(slot);
  return read == first.data() && read->sole_user();
}

std::string choose_block(Node& producer, Node& consumer, size_t slot) {
  const Value& between = *producer.output();
  if (!is_conv(producer) || !is_conv(consumer) || between.rank() != 4) return "";
  std::vector<ConvForm> forms = conv_forms(producer);
  const std::vector<ConvForm> later = conv_forms(consumer);
  const Dim elements = product(std::span(*between.shape).subspan(1));
  const bool is_small = elements.is_constant() && elements.value() < kLeastBlockElements;
  if (is_small || !only_convolves(consumer, slot, later.front())) return "";

  forms.insert(forms.end(), later.begin(), later.end());
  const std::string kinds = spell(forms);
  if (kinds == "pp" || kinds == "dpp") {
    // A product that widens belongs with the convolution after it.
    const Sizes& last = forms.back().weights()->tensor.shape();
    return std::string(last[0] < last[1] ? kConvKind : "");
  }
  return std::string(kinds == "pd" || kinds == "dp" || kinds == "pdp" ? kConvKind : "");
}

std::string choose_gate(Node& producer, Node& consumer, size_t slot) {
  if (!is_conv(consumer) || !gate_slot(producer)) return "";
  const std::vector<ConvForm> forms = conv_forms(consumer);
  const bool suits = forms.size() == 1 && only_convolves(consumer, slot, forms[0]) && takes_gate(forms[0]);
  return std::string(suits ? kGatedConvKind : "");
}

bool sums_rows(const Node& node) {
  if (fused_kind(node) == kRowsKind) return true;
  if (!node.is("ReduceSum") && !node.is("ReduceMean")) return false;
  const auto reduced = reduced_axes(OpView(node));
  return reduced && reduced->size() > 1 && reduced->back() && std::ranges::count(*reduced, true) == 1 &&
         node.attributes.integer("keepdims", 1) != 0 && is_float32(node.output()) &&
         (!node.input(1) || node.input(1)->is_constant());
}

std::string choose_rows(Node& producer, Node& consumer, size_t) {
  const bool suit = sums_rows(producer) ? sums_rows(consumer) || is_chain(consumer)
                                        : is_chain(producer) && sums_rows(consumer);
  const Value& between = *producer.output();
  const Value& result = *consumer.output();
  const bool same_rows = suit && between.rank() > 1 && between.rank() == result.rank() && !between.elements &&
                         std::equal(between.shape->begin(), between.shape->end() - 1, result.shape->begin());
  return std::string(
      same_rows && members_of(producer).size() + members_of(consumer).size() <= Chain::kMaxNodes ? kRowsKind
                                                                                                 : "");
}

/// A constant's Transpose goes first, since it decides which kernel a product gets.
std::string choose_transposed_weights(Node& producer, Node& consumer, size_t slot) {
  return std::string(producer.is("Transpose") && producer.input(0)->is_constant() && consumer.is("MatMul") &&
                             is_matmul(consumer) && slot == 1
                         ? kMatMulKind
                         : "");
}

}  // namespace

// Chains come before epilogues: x * sigmoid(x) reads x twice until it is one node.
std::vector<RuleSet> fusion_rounds() {
  return {
      {quantized_residual_rule(),
       fusion_rule("fuse-chain", "Elementwise operators run as one loop", choose_chain),
       fusion_rule("fuse-transposed-weights", "Weights are transposed as they are packed",
                   choose_transposed_weights)},
      {fusion_rule("fuse-epilogue", "A chain runs on each block of a product while that is in cache",
                   choose_epilogue),
       quantized_fusion_rule(), tied_embedding_rule(),
       fusion_rule("fuse-attention", "Scores go through Softmax into the next product, a block at a time",
                   choose_attention)},
      {fusion_rule("fuse-strides", "A Transpose beside a product is only the strides that it uses",
                   choose_strides),
       fusion_rule("fuse-block", "Depthwise and pointwise convolutions in a row go a few rows at a time",
                   choose_block),
       fusion_rule("fuse-rows", "Sums along the last axis and the chains around them go a few rows at a time",
                   choose_rows),
       sibling_products_rule()},
      {fusion_rule("fuse-gate", "A pointwise convolution scales the channels that it reads", choose_gate)},
  };
}

}  // namespace skewline::cpu
