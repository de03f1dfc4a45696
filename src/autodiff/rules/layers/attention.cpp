// No form of attention keeps its scores for the backward pass, unless they are an output. Our kernels take a
// block of queries at a time, and standard operators one head at a time.
#include <cmath>

#include "autodiff/gradient_rule.h"
#include "autodiff/rules/layers/heads.h"
#include "autodiff/rules/layers/scan.h"
#include "base/fail.h"
#include "ops/gradients/training_ops.h"
#include "ops/operator_table.h"

namespace skewline::train {
namespace {

/// The operands and attributes of a kHeadAttention.
class Attending {
 public:
  Attending(const Backward& g, Term queries, Term keys, Term values)
      : g_(g), queries_(queries), keys_(keys), values_(values) {
    if (const float scale = g.attributes().real("scale", 0); scale != 0) attributes_.set("scale", scale);
    attributes_.set("softcap", g.attributes().real("softcap", 0));
  }

  /// A mask is added to the scores, or says which of them count.
  void mask(Term given) {
    if (given->rank() > 4) fail("its mask has more than four axes");
    const Term zero = queries_.number(0);
    const Term added =
        given->dtype == DType::Bool ? where(given, zero, zero.number(-INFINITY)) : cast(given, zero->dtype);
    const Term whole = unsqueeze(added, axes_between(0, 4 - added->rank()));
    bias_ = bias_ ? bias_ + whole : whole;
  }

  /// There is a count for each example.
  void limit_keys(Term counts) {
    mask(positions(count_of(keys_, {2})) <
         reshape(cast(counts, DType::Int64), counts.integers({-1, 1, 1, 1})));
  }

  /// A causal mask in which the last query of each example stands at the last of so many keys.
  void end_queries_at(Term counts) {
    const Term queries = count_of(queries_, {2});
    const Term firsts = reshape(counts, counts.integers({-1, 1, 1, 1})) - queries;
    mask(positions(count_of(keys_, {2})) < unsqueeze(positions(queries), {1}) + firsts + 1.0);
  }

  /// The first query stands at the key `first`, if that is given, and each sees `window` keys if that is
  /// positive.
  void make_causal(Term first, int64_t window) {
    attributes_.set("is_causal", int64_t{1});
    attributes_.set("window", window);
    first_place_ = first;
  }

  Term result(bool bias_needs_gradient) const {
    if (g_.may_use_our_kernels() && !bias_needs_gradient)
      return op(kHeadAttention, {queries_, keys_, values_, bias_, first_place_}, attributes_);
    std::vector<Scanned> heads{{queries_, {1}}, {for_each_query(keys_), {1}}, {for_each_query(values_), {1}}};
    const Term shared_bias = bias_ && bias_->dim(1) == 1 ? squeeze(bias_, {1}) : Term();
    if (bias_ && !shared_bias) {
      const Term sizes = concat({sizes_of(queries_, 1, 2), bias_.integers({1, 1})});
      heads.push_back({op("Expand", {bias_, sizes}), {1}});
    }
    const Term is_seen = causal_mask();
    return scan({}, heads, {{1}}, [&](const std::vector<Term>& head) {
      const Term bias = head.size() > 3 ? head[3] : shared_bias;
      return std::vector{op("MatMul", {scores(head[0], head[1], bias, is_seen).back(), head[2]})};
    })[0];
  }

  /// The result, and one of the four forms of the scores.
  std::pair<Term, Term> result_with_scores(int64_t form) const {
    const std::array<Term, 4> all = scores(queries_, for_each_query(keys_), bias_, causal_mask());
    if (form < 0 || form >= std::ssize(all)) fail("there is no rule for qk_matmul_output_mode {}", form);
    return {op("MatMul", {all.back(), for_each_query(values_)}), all[form]};
  }

 private:
  Term for_each_query(Term shared) const {
    if (shared->dim(1) == queries_->dim(1)) return shared;
    const Term heads = count_of(queries_, {1});
    return op("Gather", {shared, positions(heads) / (heads / count_of(shared, {1}))}, {{"axis", int64_t{1}}});
  }

  Term causal_mask() const {
    if (attributes_.integer("is_causal", 0) == 0) return {};
    Term places = unsqueeze(positions(count_of(queries_, {2})), {1});
    if (first_place_) places = places + first_place_;
    const Term distances = places - positions(count_of(keys_, {2}));
    const int64_t window = attributes_.integer("window", 0);
    return window > 0 ? op("And", {distances > -1, distances < static_cast<double>(window)}) : distances > -1;
  }

  /// Scaled, capped, masked and normalized. The nodes go where `queries` is.
  std::array<Term, 4> scores(Term queries, Term keys, Term bias, Term is_seen) const {
    const int64_t last = queries->rank() - 1;
    const Term product = op("MatMul", {queries, transpose(keys)});
    const auto* scale = attributes_.find<float>("scale");
    const Term scaled =
        scale ? product * *scale : product / op("Sqrt", {cast(count_of(queries, {last}), queries->dtype)});
    const float cap = attributes_.real("softcap", 0);
    const Term capped = cap > 0 ? op("Tanh", {scaled * (1.0 / cap)}) * cap : scaled;
    const Term hidden = capped.number(-INFINITY);
    Term masked = bias ? capped + bias : capped;
    if (is_seen) masked = where(masked.with(is_seen.value), masked, hidden);
    if (!bias) return {scaled, capped, masked, op("Softmax", {masked})};
    const Term is_blind = equal(reduce("ReduceMax", masked, {last}), hidden);
    return {scaled, capped, masked, except_where(is_blind, op("Softmax", {except_where(is_blind, masked)}))};
  }

  const Backward& g_;
  Term queries_;
  Term keys_;
  Term values_;
  Term bias_;
  Term first_place_;
  Attributes attributes_;
};

/// A mask that is too short hides the keys past its end.
Term lengthened(Term mask, Term keys) {
  if (mask->rank() == 0 || mask->dim(-1) == keys->dim(2)) return mask;
  const Term missing = sizes_of(keys, 2, 3) - sizes_of(mask, mask->rank() - 1, mask->rank());
  const Term pads = concat({mask.integers(Ints(2 * mask->rank() - 1, 0)), missing});
  if (mask->dtype == DType::Bool) return op("Pad", {mask, pads});
  const Term numbers = cast(mask, keys->dtype);
  return op("Pad", {numbers, pads, numbers.number(-INFINITY)});
}

std::vector<Term> attention(const Backward& g) {
  enum Input : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kValidKeys };
  constexpr int kFirstWithShortMasks = 24;
  const auto heads_of = [&](Input slot, const char* attribute, Term past) {
    const int64_t count = g.attributes().integer(attribute, 0);
    if (g.x(slot)->rank() != 4 && count < 1) fail("it needs {}", attribute);
    const Term fresh = g.x(slot)->rank() == 4 ? g.x(slot) : split_heads(g.x(slot), g.x().integers({count}));
    return past ? concat({past, fresh}, 2) : fresh;
  };
  const Term keys = heads_of(kKey, "kv_num_heads", g.x(kPastKey));
  const Term values = heads_of(kValue, "kv_num_heads", g.x(kPastValue));
  Attending attending(g, heads_of(kQuery, "q_num_heads", {}), keys, values);
  if (g.x(kMask))
    attending.mask(g.node().version < kFirstWithShortMasks ? g.x(kMask) : lengthened(g.x(kMask), keys));
  if (g.x(kValidKeys)) attending.limit_keys(g.x(kValidKeys));
  if (g.attributes().integer("is_causal", 0) != 0) {
    if (g.x(kValidKeys) && !g.x(kPastKey))
      attending.end_queries_at(g.x(kValidKeys));
    else
      attending.make_causal(g.x(kPastKey) ? sizes_of(g.x(kPastKey), 2, 3) : Term(), 0);
  }

  const auto [heads, scores] =
      g.node().output_count() > 3 && g.y(3)->is_used()
          ? attending.result_with_scores(g.attributes().integer("qk_matmul_output_mode", 0))
          : std::pair(attending.result(g.wants(kMask)), Term());
  return {g.x()->rank() == 4 ? heads : merge_heads(heads), keys, values, scores};
}

std::vector<Term> group_query_attention(const Backward& g) {
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPast,
    kLengths = 5,
    kCosines = 7,
    kSines,
    kPlaces,
    kBias,
    kKnown
  };
  if (g.x(kPast) && g.x(kPast)->dim(2) != 0) fail("there is no rule for a cache that is not empty");
  for (size_t slot = kKnown; slot < g.node().inputs().size(); ++slot) {
    if (g.x(slot)) fail("there is no rule for its input {}", slot);
  }
  for (const char* name : {"smooth_softmax", "qk_output", "kv_cache_bit_width", "sliding_window_cache"}) {
    if (g.attributes().integer(name, 0) > 0) fail("there is no rule for {}", name);
  }
  if (g.attributes().integer("causal", 1) == 0) fail("there is no rule for one that is not causal");

  const Term count = g.x().integers({g.attributes().integer("num_heads", 0)});
  const Term shared = g.x().integers({g.attributes().integer("kv_num_heads", 0)});
  std::vector<Term> heads = g.x(kKey)
                                ? std::vector{split_heads(g.x(), count), split_heads(g.x(kKey), shared),
                                              split_heads(g.x(kValue), shared)}
                                : split(split_heads(g.x(), count + shared * 2), 1, {count, shared, shared});
  if (g.attributes().integer("do_rotary", 0) != 0) {
    if (!g.x(kCosines) || !g.x(kSines)) fail("it has no tables to rotate by");
    const Term places = g.x(kPlaces) ? g.x(kPlaces) : unsqueeze(positions(count_of(g.x(), {1})), {0});
    const Rotation rotation =
        rotation_at(places, g.x(kCosines), g.x(kSines), g.attributes().integer("rotary_interleaved", 0) != 0);
    for (const Input slot : {kQuery, kKey}) heads[slot] = rotation(heads[slot]);
  }
  Attending attending(g, heads[kQuery], heads[kKey], heads[kValue]);
  attending.make_causal({}, g.attributes().integer("local_window_size", -1));
  attending.limit_keys(g.x(kLengths) + 1);
  if (g.x(kBias)) attending.mask(g.x(kBias));
  return {merge_heads(attending.result(g.wants(kBias))), heads[kKey], heads[kValue]};
}

void head_attention(Backward& g) {
  constexpr size_t kInputs = 5;
  std::vector<Value*> inputs = g.node().inputs();
  inputs.resize(kInputs);
  inputs.insert(inputs.end(), {g.y().value, g.dy().value});
  Operator gradient = g.node();
  gradient.type = kHeadAttentionGradient;
  const Node& back = g.x().builder->node(std::move(gradient), inputs, 3);
  for (size_t slot = 0; slot < back.output_count(); ++slot) g.give(slot, g.x().with(back.output(slot)));
}

}  // namespace

std::vector<GradientRule> attention_gradients() {
  constexpr size_t kAll = GradientRule::kAllInputs;
  return {
      {.types = {"Attention"}, .smooth_inputs = kAll, .spell_out = attention},
      {.types = {"GroupQueryAttention"},
       .smooth_inputs = kAll,
       .spell_out = group_query_attention,
       .domain = kMicrosoftDomain},
      {{kHeadAttention}, 3, head_attention},
  };
}

}  // namespace skewline::train
