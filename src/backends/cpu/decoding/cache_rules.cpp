#include "backends/cpu/decoding/cache_rules.h"

#include <unordered_set>

#include "backends/cpu/decoding/joined_attention.h"
#include "ir/elements.h"
#include "ops/decoding.h"

namespace skewline::cpu {
namespace {

bool only_leaves(const Node& reader) {
  return reader.is_sink() ||
         (reader.is("Identity") &&
          std::ranges::all_of(reader.output()->uses(), [](const Use& use) { return use.node->is_sink(); }));
}

/// The two Concats and all that follows from them up to the root. Empty if any of that is needed elsewhere,
/// or if the presents do not leave the graph.
std::unordered_set<const Node*> nodes_on_caches(const JoinedAttention& found, const Builder& b) {
  constexpr size_t kMostNodes = 48;
  std::vector<const Node*> pending{found.key_concat, found.value_concat};
  std::unordered_set<const Node*> nodes(pending.begin(), pending.end());
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (node->is_sink() || node->output_count() != 1 || nodes.size() > kMostNodes || !b.may_absorb(*node))
      return {};
    bool leaves = false;
    const bool is_present = node == found.key_concat || node == found.value_concat;
    for (const Use& use : node->output()->uses()) {
      if (is_present && only_leaves(*use.node))
        leaves = true;
      else if (use.node != &b.root() && nodes.insert(use.node).second)
        pending.push_back(use.node);
    }
    if (is_present && !leaves) return {};
  }
  return nodes;
}

/// Whether a product's factor has a matrix of the present for each head of each sequence. Views may only make
/// room for an Expand that repeats heads, and close that again.
bool keeps_heads(const Value* factor, const Node& concat, const Dim& batch) {
  for (double scale = 1; factor->producer() != &concat;) {
    const Node& node = *factor->producer();
    const Value* const result = factor;
    const Value* source = unscaled(result, scale);
    factor = source ? source : node.input(0);
    if (result->rank() < 4 || result->rank() > 5 || factor->rank() < 4 || factor->rank() > 5) return false;
    if (source || node.is("Transpose")) {
      if (factor->rank() != result->rank()) return false;
      continue;
    }
    const Dim& from = factor->dim(0);
    const bool keeps_batch = result->dim(0) == from || result->dim(0) == batch;
    const Dim heads =
        factor->rank() == 5 && result->rank() == 4 ? factor->dim(1) * factor->dim(2) : factor->dim(1);
    const bool repeats = result->rank() == 4 || node.is("Expand") || result->dim(2) == 1;
    if (!keeps_batch || result->dim(1) != heads || !repeats || result->dim(-1) != concat.output()->dim(3) ||
        factor->dim(-1) != result->dim(-1) || factor->dim(-2) != result->dim(-2))
      return false;
  }
  return true;
}

/// The term that is added to the scaled scores, which may be null. Nothing if they go through anything else.
std::optional<Value*> bias_of(const JoinedAttention& found) {
  const Value* scores = found.scores->output();
  const auto is_scaled_product = [&](const Value* value) {
    for (double scale = 1; value && value != scores;) value = unscaled(value, scale);
    return value != nullptr;
  };
  const Value* masked = found.softmax->input(0);
  if (masked->rank() != 4 || scores->rank() != 4 ||
      !std::equal(scores->shape->begin(), scores->shape->end() - 1, masked->shape->begin()))
    return std::nullopt;
  if (is_scaled_product(masked)) return nullptr;
  const Node* sum = masked->producer("Add");
  for (size_t slot = 0; sum && slot < 2; ++slot) {
    if (is_scaled_product(sum->input(slot))) return sum->input(1 - slot);
  }
  return std::nullopt;
}

/// Exporters cut the mask to the length of each layer's keys, which would have each layer planned anew. Gives
/// the whole mask if `bias` is such a start of it, and else null.
Value* uncut_mask(const Value& bias, const Dim& keys, Builder& b) {
  const Node* choice = b.producer(&bias, "Where");
  const auto is_number = [&](size_t slot) { return single_number(choice->input(slot)->tensor).has_value(); };
  if (choice && (!is_number(1) || !is_number(2))) return nullptr;
  const Node* cut = b.producer(choice ? choice->input(0) : &bias, "Slice");
  if (!cut || cut->input(0)->rank() != 4) return nullptr;
  const OpView slice(*cut);
  const std::optional<Ints> axes = slice.integers("axes", 3);
  if (slice.integers("starts", 1) != Ints{0} || slice.dims("ends", 2) != Shape{keys} ||
      (axes != Ints{3} && axes != Ints{-1}) || slice.integers("steps", 4, {1}) != Ints{1})
    return nullptr;
  return choice ? b.like(*choice, {cut->input(0), choice->input(1), choice->input(2)}) : cut->input(0);
}

bool has_heads(const Value& value, const Value& query, int64_t heads, int64_t width) {
  return value.shape == Shape{query.dim(0), heads, query.dim(2), width};
}

Replacement join_in_place(Node& node, Builder& b) {
  const std::optional<JoinedAttention> found = JoinedAttention::ending_at(node);
  if (!found || found->key_concat == found->value_concat || found->query->rank() != 4 || found->width == 0)
    return {};
  const Value& query = *found->query;
  const std::optional<Value*> bias = bias_of(*found);
  const Value* weights = node.input(0);
  const Node* guard = weights->producer("Where");
  const bool is_plain = guard ? guard->input(2) == found->softmax->output() && weights->rank() == 4 &&
                                    single_number(guard->input(1)->tensor) == 0
                              : weights == found->softmax->output();
  const auto is_by_head = [&](const Value* factor, const Node& concat) {
    return factor->rank() == 4 && factor->dim(1) == found->heads && keeps_heads(factor, concat, query.dim(0));
  };
  if (!bias || !is_plain || !has_heads(*found->key, query, found->shared_heads, found->width) ||
      !has_heads(*found->value, query, found->shared_heads, found->width) ||
      !is_by_head(found->scores->input(1), *found->key_concat) ||
      !is_by_head(node.input(1), *found->value_concat))
    return {};
  const std::unordered_set<const Node*> absorbed = nodes_on_caches(*found, b);
  const auto is_outside = [&](const Value* value) { return !value || !absorbed.contains(value->producer()); };
  Value* whole_mask = *bias ? uncut_mask(**bias, found->key_concat->output()->dim(2), b) : nullptr;
  Value* mask = whole_mask ? whole_mask : *bias;
  const Node* choice = whole_mask ? whole_mask->producer("Where") : nullptr;
  if (absorbed.empty() || !std::ranges::all_of(std::array{found->query, found->key, found->value, mask,
                                                          choice ? choice->input(0) : nullptr},
                                               is_outside))
    return {};

  const auto by_token = [&](Value* x, int64_t heads) {
    return b.reshape(b.transpose(x, {0, 2, 1, 3}), {0, 0, heads * found->width});
  };
  std::vector<Value*> inputs{by_token(found->query, found->heads), by_token(found->key, found->shared_heads),
                             by_token(found->value, found->shared_heads), found->key_concat->input(0),
                             found->value_concat->input(0)};
  inputs.resize(AttentionSlot::kBias);
  inputs.push_back(mask);
  Node& attention = b.node({.type = std::string(kJoinedAttention),
                            .attributes = {{"num_heads", found->heads},
                                           {"kv_num_heads", found->shared_heads},
                                           {"scale", found->scale},
                                           {"cuts_mask", int64_t{whole_mask != nullptr}},
                                           {"spares_blind", int64_t{guard != nullptr}}}},
                           inputs, 3);
  b.also_replace(found->key_concat->output(), attention.output(1));
  b.also_replace(found->value_concat->output(), attention.output(2));
  return b.transpose(b.reshape(attention.output(), {0, 0, found->heads, found->width}), {0, 2, 1, 3});
}

}  // namespace

RuleSet cache_rules() {
  return {Rule("join-in-place", "").on({"MatMul"}).replace(Rule::OnNode(join_in_place))};
}

}  // namespace skewline::cpu
