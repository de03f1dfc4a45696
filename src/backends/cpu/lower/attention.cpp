#include <cmath>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/lower/definitions.h"

// Attention becomes two products, a chain and a Softmax, which then fuse into one kernel.
namespace skewline::cpu {
namespace {

enum Input : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kValidKeys };

/// The form that is returned as the fourth result.
enum Scores : uint8_t { kScaled, kCapped, kMasked, kWeights };

constexpr int kFirstWithShortMasks = 24;

class AttentionWriter {
 public:
  AttentionWriter(const Node& node, Builder& b)
      : node_(node),
        b_(b),
        dtype_(node.input(kQuery)->dtype),
        query_(by_head(kQuery, "q_num_heads")),
        key_(after_past(kPastKey, by_head(kKey, "kv_num_heads"))),
        value_(after_past(kPastValue, by_head(kValue, "kv_num_heads"))),
        is_grouped_(query_->dim(1) != key_->dim(1)) {}

  std::vector<Value*> write() {
    std::array<Value*, 4> scores{};
    Value* keys =
        is_grouped_ ? b_.transpose(grouped(key_), {0, 1, 2, 4, 3}) : b_.transpose(key_, {0, 1, 3, 2});
    scores[kScaled] = b_.op("Mul", {b_.op("MatMul", {grouped(query_), keys}), scale()});
    scores[kCapped] = capped(scores[kScaled]);
    scores[kMasked] = masked(scores[kCapped]);
    scores[kWeights] = b_.op("Softmax", {scores[kMasked]});
    Value* result = ungrouped(unless_blind(b_.op("MatMul", {scores[kWeights], grouped(value_)})));
    if (node_.input(kQuery)->rank() == 3) {
      Value* width = b_.op("Mul", {size_of(query_, 1, b_), size_of(value_, 3, b_)});
      result =
          reshaped(b_.transpose(result, {0, 2, 1, 3}),
                   {size_of(node_.input(kQuery), 0, b_), size_of(node_.input(kQuery), 1, b_), width}, b_);
    }
    if (node_.output_count() < 4) return {result, key_, value_};
    scores[kWeights] = unless_blind(scores[kWeights]);
    return {result, key_, value_, ungrouped(scores.at(node_.attributes.integer("qk_matmul_output_mode", 0)))};
  }

 private:
  /// As [batch, heads, positions, width].
  Value* by_head(Input slot, const char* count) const {
    Value* x = node_.input(slot);
    if (x->rank() == 4) return x;
    Value* heads = b_.integers({node_.attributes.integer(count, 0)});
    Value* width = b_.op("Div", {size_of(x, 2, b_), heads});
    return b_.transpose(reshaped(x, {size_of(x, 0, b_), size_of(x, 1, b_), heads, width}, b_), {0, 2, 1, 3});
  }

  Value* after_past(Input slot, Value* fresh) const {
    return node_.input(slot) ? b_.op("Concat", {node_.input(slot), fresh}, {{"axis", int64_t{2}}}) : fresh;
  }

  /// Splits the heads into those of the keys and the queries that share each, so that no key is copied.
  Value* grouped(Value* x) const {
    if (!is_grouped_) return x;
    if (x->dim(1) == 1 || x->dim(1) == key_->dim(1)) return b_.unsqueeze(x, {2});
    Value* groups = b_.op("Min", {size_of(x, 1, b_), size_of(key_, 1, b_)});
    Value* members = b_.op("Div", {size_of(x, 1, b_), groups});
    return reshaped(x, {size_of(x, 0, b_), groups, members, size_of(x, 2, b_), size_of(x, 3, b_)}, b_);
  }

  Value* ungrouped(Value* x) const {
    if (!is_grouped_) return x;
    return reshaped(x, {size_of(x, 0, b_), size_of(x, 1, 3, b_), size_of(x, 3, b_), size_of(x, 4, b_)}, b_);
  }

  Value* scale() const {
    if (const auto* given = node_.attributes.find<float>("scale")) return b_.scalar(dtype_, *given);
    return b_.op("Reciprocal", {b_.op("Sqrt", {cast(size_of(query_, 3, b_), dtype_, b_)})});
  }

  Value* capped(Value* scores) const {
    const float cap = node_.attributes.real("softcap", 0);
    if (!(cap > 0)) return scores;
    Value* limit = b_.scalar(dtype_, cap);
    return b_.op("Mul", {b_.op("Tanh", {b_.op("Div", {scores, limit})}), limit});
  }

  /// From 0 to before the number of positions of `x`.
  Value* positions_of(Value* x) const {
    return b_.op("Range", {b_.scalar(DType::Int64, 0), b_.squeeze(size_of(x, 2, b_), {0}),
                           b_.scalar(DType::Int64, 1)});
  }

  /// A mask that is too short hides the keys past its end.
  Value* whole_mask(Value* hidden) const {
    Value* mask = node_.input(kMask);
    if (mask->dtype != DType::Bool) mask = cast(mask, dtype_, b_);
    while (mask->rank() < 4) mask = b_.unsqueeze(mask, {0});
    if (node_.version < kFirstWithShortMasks || mask->dim(3) == key_->dim(2)) return mask;
    Value* missing =
        b_.op("Max", {b_.op("Sub", {size_of(key_, 2, b_), size_of(mask, 3, b_)}), b_.integers({0})});
    Value* pads = b_.op("Concat", {b_.integers(Ints(7, 0)), missing}, {{"axis", int64_t{0}}});
    return b_.op("Pad", {mask, pads, mask->dtype == DType::Bool ? b_.scalar(DType::Bool, 0) : hidden});
  }

  Value* valid_keys() const {
    return b_.unsqueeze(node_.input(kValidKeys), is_grouped_ ? Ints{1, 2, 3, 4} : Ints{1, 2, 3});
  }

  Value* masked(Value* scores) const {
    Value* hidden = b_.scalar(dtype_, -INFINITY);
    const auto keep = [&](Value* is_seen) { scores = b_.op("Where", {is_seen, scores, hidden}); };
    if (node_.input(kMask)) {
      Value* mask = grouped(whole_mask(hidden));
      if (mask->dtype == DType::Bool)
        keep(mask);
      else
        scores = b_.op("Add", {scores, mask});
    }
    if (node_.attributes.integer("is_causal", 0) != 0) {
      // The first query stands at the first key that is not from the past, however many keys there are. In a
      // cache that is kept outside, the last query stands at the last valid key.
      Value* places = b_.unsqueeze(positions_of(query_), {1});
      if (Value* past = node_.input(kPastKey))
        places = b_.op("Add", {places, size_of(past, 2, b_)});
      else if (node_.input(kValidKeys))
        places = b_.op("Add", {places, b_.op("Sub", {valid_keys(), size_of(query_, 2, b_)})});
      keep(b_.op("LessOrEqual", {positions_of(key_), places}));
    }
    if (node_.input(kValidKeys)) keep(b_.op("Less", {positions_of(key_), valid_keys()}));
    return scores;
  }

  /// A query that sees no key gives zeros. The masks alone tell which, so the scores stay within one kernel.
  Value* unless_blind(Value* rows) const {
    if ((!node_.input(kMask) && !node_.input(kValidKeys)) || node_.attributes.find(kHasFiniteMask))
      return rows;
    Value* zero = b_.scalar(dtype_, 0);
    Value* best = b_.reduce("ReduceMax", masked(zero), {-1}, true);
    return b_.op("Where", {b_.op("Equal", {best, b_.scalar(dtype_, -INFINITY)}), zero, rows});
  }

  const Node& node_;
  Builder& b_;
  DType dtype_;
  Value* query_;
  Value* key_;
  Value* value_;
  bool is_grouped_;
};

bool is_well_formed(const Node& node) {
  const int rank = node.input(kQuery)->rank();
  const DType dtype = node.input(kQuery)->dtype;
  const auto fits = [&](Input slot, int wanted) {
    return !node.input(slot) || (node.input(slot)->dtype == dtype && node.input(slot)->rank() == wanted);
  };
  const bool has_heads = rank == 4 || (rank == 3 && node.attributes.integer("q_num_heads", 0) > 0 &&
                                       node.attributes.integer("kv_num_heads", 0) > 0);
  const Value* mask = node.input(kMask);
  const bool mask_fits = !mask || (mask->shape && mask->rank() <= 4 && mask->is_tensor());
  const int64_t mode = node.attributes.integer("qk_matmul_output_mode", 0);
  return is_wide_float(dtype) && has_heads && mask_fits && fits(kKey, rank) && fits(kValue, rank) &&
         fits(kPastKey, 4) && fits(kPastValue, 4) && mode >= kScaled && mode <= kWeights;
}

Replacement spell_out_attention(Node& node, Builder& b) { return AttentionWriter(node, b).write(); }

}  // namespace

std::vector<Lowering> attention_lowerings() {
  return {{"spell-out-attention", {"Attention"}, is_well_formed, spell_out_attention}};
}

}  // namespace skewline::cpu
