#include <limits>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/lower/definitions.h"
#include "backends/cpu/matmul/half_weights.h"
#include "ops/operator_table.h"

// ONNX Runtime's Attention and MultiHeadAttention become the standard Attention, with one mask that is added.
namespace skewline::cpu {
namespace {

/// The inputs that both have, though in other places. Each may be null.
struct Extras {
  explicit Extras(const Node& node)
      : mask(node.input(node.type == "Attention" ? 3 : 4)), score_bias(node.input(5)) {}

  Value* mask;
  Value* score_bias;
};

bool has_plain_extras(const Node& node, size_t inputs) {
  const Extras extras(node);
  const auto is_float_or_mask = [&](const Value* operand) {
    return operand->shape &&
           (operand == extras.mask ? is_index(operand->dtype) : operand->dtype == node.input(0)->dtype);
  };
  for (size_t slot = inputs; slot < node.inputs().size(); ++slot) {
    if (node.input(slot)) return false;
  }
  return has_wide_float_data(node) && node.input(0)->rank() == 3 &&
         std::ranges::all_of(node.operands(), is_float_or_mask) &&
         (!extras.mask || (extras.mask->rank() >= 1 && extras.mask->rank() <= 3)) &&
         (!extras.score_bias || extras.score_bias->rank() == 4) &&
         node.attributes.integer("do_rotary", 0) == 0 &&
         node.attributes.integer("past_present_share_buffer", 0) == 0;
}

class HeadsWriter {
 public:
  HeadsWriter(const Node& node, Builder& b)
      : node_(node), b_(b), heads_(b.integers({node.attributes.integer("num_heads", 0)})) {}

  /// From [batch, positions, hidden] to [batch, heads, positions, width].
  Value* by_head(Value* x) const {
    Value* width = b_.op("Div", {size_of(x, 2, b_), heads_});
    return b_.transpose(reshaped(x, {size_of(x, 0, b_), size_of(x, 1, b_), heads_, width}, b_), {0, 2, 1, 3});
  }

  Value* after(Value* past, Value* fresh) const {
    return past ? b_.op("Concat", {past, fresh}, {{"axis", int64_t{2}}}) : fresh;
  }

  /// All come by head, and the keys and values with their past.
  Value* attend(Value* query, Value* key, Value* value, Value* past) const {
    const Extras extras(node_);
    const DType dtype = query->dtype;
    Value* terms = extras.score_bias;
    Value* keys = count_up_to(size_of(key, 2, b_), b_);
    if (extras.mask) {
      Value* penalty = b_.scalar(dtype, node_.attributes.real("mask_filter_value", -10000));
      Value* masking = b_.op("Where", {seen_keys(extras.mask, keys), b_.scalar(dtype, 0), penalty});
      terms = terms ? b_.op("Add", {terms, masking}) : masking;
    }
    if (node_.attributes.integer("unidirectional", 0) != 0)
      terms = b_.op("Where",
                    {is_not_ahead(keys, size_of(query, 2, b_), past), terms ? terms : b_.scalar(dtype, 0),
                     b_.scalar(dtype, std::numeric_limits<float>::lowest())});
    // In its first opset, a mask that is shorter than the keys is broadcast.
    constexpr int kFirstWithAttention = 23;
    Operator attention{.type = "Attention", .version = kFirstWithAttention};
    if (!extras.score_bias) attention.attributes.set(kHasFiniteMask, int64_t{1});
    if (const float scale = node_.attributes.real("scale", 0); scale != 0)
      attention.attributes.set("scale", scale);
    Value* result = b_.node(std::move(attention), {query, key, value, terms}).output();
    Value* hidden = b_.op("Mul", {heads_, size_of(value, 3, b_)});
    Value* input = node_.input(0);
    return reshaped(b_.transpose(result, {0, 2, 1, 3}),
                    {size_of(input, 0, b_), size_of(input, 1, b_), hidden}, b_);
  }

 private:
  /// A list holds where each sequence ends and, if it is twice as long, then where each starts.
  Value* seen_keys(Value* mask, Value* keys) const {
    if (mask->rank() > 1)
      return b_.unsqueeze(b_.op("Greater", {mask, b_.scalar(mask->dtype, 0)}),
                          mask->rank() == 2 ? Ints{1, 2} : Ints{1});
    Value* batch = size_of(node_.input(0), 0, b_);
    Value* rows = count_up_to(batch, b_);
    const auto entries = [&](Value* places) {
      return b_.unsqueeze(cast(b_.op("Gather", {mask, places}), DType::Int64, b_), {1, 2, 3});
    };
    Value* has_starts =
        cast(b_.op("Equal", {size_of(mask, 0, b_), b_.op("Add", {batch, batch})}), DType::Int64, b_);
    Value* starts =
        b_.op("Mul", {entries(b_.op("Add", {rows, b_.op("Mul", {batch, has_starts})})), has_starts});
    return b_.op("And", {b_.op("Less", {keys, entries(rows)}), b_.op("GreaterOrEqual", {keys, starts})});
  }

  /// A lone query sees all keys, however many there are.
  Value* is_not_ahead(Value* keys, Value* queries, Value* past) const {
    Value* places = b_.unsqueeze(count_up_to(queries, b_), {1});
    if (past) places = b_.op("Add", {places, size_of(past, 2, b_)});
    return b_.op("Or", {b_.op("LessOrEqual", {keys, places}), b_.op("Equal", {queries, b_.integers({1})})});
  }

  const Node& node_;
  Builder& b_;
  Value* heads_;
};

bool projects_plainly(const Node& node) { return has_plain_extras(node, 6) && node.input(1)->sizes(); }

Replacement project_and_attend(Node& node, Builder& b) {
  const HeadsWriter writer(node, b);
  Value* all = b.op("MatMul", {node.input(0), node.input(1)}, storage_of(node));
  if (node.input(2)) all = b.op("Add", {all, node.input(2)});
  Ints widths = node.attributes.integers("qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, node.input(1)->dim(1).value() / 3);
  const Node& parts = b.split(all, 2, widths);
  const auto past = [&](int half) {
    return node.input(4) ? b.op("Gather", {node.input(4), b.scalar(DType::Int64, half)}) : nullptr;
  };
  Value* past_key = past(0);
  Value* key = writer.after(past_key, writer.by_head(parts.output(1)));
  Value* value = writer.after(past(1), writer.by_head(parts.output(2)));
  Value* result = writer.attend(writer.by_head(parts.output(0)), key, value, past_key);
  if (!node.uses_extra_outputs()) return result;
  return std::vector{
      result, b.op("Concat", {b.unsqueeze(key, {0}), b.unsqueeze(value, {0})}, {{"axis", int64_t{0}}})};
}

enum MultiHeadInput : uint8_t { kQueries, kKeys, kValues, kBiases, kPastKeys = 6, kPastValues, kPlainInputs };

bool has_separate_operands(const Node& node) {
  const Value* key = node.input(kKeys);
  const Value* value = node.input(kValues);
  const bool has_past = node.input(kPastKeys) != nullptr;
  return has_plain_extras(node, kPlainInputs) && key && value && key->rank() == value->rank() &&
         (key->rank() == 3 || (key->rank() == 4 && !has_past)) &&
         has_past == (node.input(kPastValues) != nullptr) &&
         (node.output_count() < 4 || !node.output(3)->is_used());
}

/// Keys and values that come by head have had their biases added.
Replacement bias_and_attend(Node& node, Builder& b) {
  const HeadsWriter writer(node, b);
  Value* start = b.integers({0});
  const auto prepared = [&](MultiHeadInput slot) {
    Value* x = node.input(slot);
    if (x->rank() == 4) return x;
    Value* end = b.op("Add", {start, size_of(x, 2, b)});
    if (node.input(kBiases)) x = b.op("Add", {x, b.op("Slice", {node.input(kBiases), start, end})});
    start = end;
    return writer.by_head(x);
  };
  Value* query = prepared(kQueries);
  Value* key = writer.after(node.input(kPastKeys), prepared(kKeys));
  Value* value = writer.after(node.input(kPastValues), prepared(kValues));
  return std::vector{writer.attend(query, key, value, node.input(kPastKeys)), key, value};
}

}  // namespace

std::vector<Lowering> microsoft_attention_lowerings() {
  return {
      {"project-and-attend", {"Attention"}, projects_plainly, project_and_attend, kMicrosoftDomain},
      {"bias-and-attend", {"MultiHeadAttention"}, has_separate_operands, bias_and_attend, kMicrosoftDomain}};
}

}  // namespace skewline::cpu
