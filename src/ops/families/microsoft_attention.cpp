// The attention operators that ONNX Runtime's exporters and optimizers write. Each release adds inputs and
// attributes to them, so a cache's shape is told only for the forms that are known here.
#include "ops/decoding.h"
#include "ops/families/arity.h"
#include "ops/operator_table.h"

namespace skewline {
namespace {

/// An operand that is not there has unknown sizes.
Shape shape_of(const OpView& op, size_t slot, std::string_view what, size_t rank) {
  Shape unknown(rank, Dim::unknown());
  require_shape(op, slot, what, unknown);
  return op.has(slot) ? op[slot].shape.value_or(unknown) : unknown;
}

Dim head_width(const Dim& hidden, int64_t heads) {
  if (hidden.is_constant() && hidden.value() % heads != 0)
    fail("a width of {} does not hold {} heads", hidden.value(), heads);
  return Dim::floor_divide(hidden, heads);
}

bool has_inputs_from(const OpView& op, size_t first) {
  for (size_t slot = first; slot < op.input_count(); ++slot) {
    if (op.has(slot)) return true;
  }
  return false;
}

/// The sizes of an attention.
struct Heads {
  Dim batch;
  int64_t count = 0;
  Dim queries;
  /// With those of the past.
  Dim keys;
  Dim key_width;
  Dim value_width;

  Shape result() const { return {batch, queries, value_width * count}; }
  Shape scores() const { return {batch, count, queries, keys}; }
  Dim flops() const { return product(scores()) * (key_width + value_width) * 2; }
};

void rotary_embedding(const OpView& op, std::span<Facts> out) {
  require_inputs(op, 4, 4);
  give_results({op[0]}, out);
}

namespace grouped {

enum Slot : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLengths,
  kTotalLength,
  kQueryLengths = 16
};

Dim past_length(const OpView& op) { return op.has(kPastKey) ? shape_of(op, kPastKey, "past", 4)[2] : 0; }

Heads heads_of(const OpView& op) {
  const int64_t count = required_size(op, "num_heads");
  const int64_t shared = required_size(op, "kv_num_heads");
  if (count % shared != 0) fail("{} heads cannot share {} heads of keys", count, shared);
  if (op.has(kKey) != op.has(kValue) || op.has(kPastKey) != op.has(kPastValue))
    fail("its keys and values must come together");
  const Shape query = shape_of(op, kQuery, "query", 3);
  const Dim width = head_width(query[2], op.has(kKey) ? count : count + 2 * shared);
  for (const Slot slot : {kKey, kValue})
    require_shape(op, slot, slot == kKey ? "key" : "value", {query[0], Dim::unknown(), width * shared});
  require_elements(op, kLengths, "seqlens_k", query[0]);
  require_elements(op, kTotalLength, "total length", 1);
  const auto& total = op[kTotalLength].elements;
  return {query[0], count, query[1], total && !total->empty() ? total->front() : Dim::unknown(),
          width,    width};
}

/// A past that is longer than the total is a buffer with room to spare, and the present is that buffer.
Type present(const OpView& op, Slot past, const Heads& heads) {
  const DType dtype = op[op.has(past) ? past : kQuery].dtype;
  const Attributes& attributes = op.node.attributes;
  if (has_inputs_from(op, kQueryLengths) || attributes.integer("sliding_window_cache", 0) != 0 ||
      attributes.integer("kv_cache_bit_width", 0) != 0)
    return {dtype, Shape(4, Dim::unknown())};
  const Dim held = past_length(op);
  Shape shape{heads.batch, attributes.integer("kv_num_heads", 0), held, heads.key_width};
  require_shape(op, past, "past", shape);
  shape[2] = held + heads.keys - Dim::min(held, heads.keys);
  return {dtype, shape};
}

void infer(const OpView& op, std::span<Facts> out) {
  const Heads heads = heads_of(op);
  const DType dtype = op[kQuery].dtype;
  if (!op.has(kLengths)) fail("it has no seqlens_k");
  give_results({{dtype, heads.result()},
                present(op, kPastKey, heads),
                present(op, kPastValue, heads),
                {dtype, heads.scores()}},
               out);
}

Dim flops(const OpView& op, const Facts&) {
  Heads heads = heads_of(op);
  if (heads.keys.is_unknown()) heads.keys = past_length(op) + heads.queries;
  const int64_t window = op.node.attributes.integer("local_window_size", -1);
  if (window > 0 && heads.keys.at_least(window)) heads.keys = window;
  return heads.flops();
}

/// Only the page table tells the number of keys, so costs take a typical one.
Heads cached_heads(const OpView& op) {
  constexpr int64_t kTypicalKeys = 256;
  const int64_t count = required_size(op, "num_heads");
  const int64_t shared = required_size(op, "kv_num_heads");
  const int64_t width = required_size(op, "head_width");
  const Shape query = shape_of(op, kQuery, "query", 3);
  require_shape(op, kQuery, "query", {1, query[1], width * (op.has(kKey) ? count : count + 2 * shared)});
  for (const Slot slot : {kKey, kValue})
    require_shape(op, slot, slot == kKey ? "key" : "value", {1, query[1], width * shared});
  return {1, count, query[1], kTypicalKeys, width, width};
}

void infer_cached(const OpView& op, std::span<Facts> out) {
  give_results({{DType::Float32, cached_heads(op).result()}}, out);
}

Dim cached_flops(const OpView& op, const Facts&) { return cached_heads(op).flops(); }

Heads joined_heads(const OpView& op) {
  const int64_t count = required_size(op, "num_heads");
  const int64_t shared = required_size(op, "kv_num_heads");
  const Shape query = shape_of(op, kQuery, "query", 3);
  const Dim width = head_width(query[2], count);
  const Dim past = past_length(op);
  for (const Slot slot : {kKey, kValue})
    require_shape(op, slot, "new tokens", {query[0], query[1], width * shared});
  for (const Slot slot : {kPastKey, kPastValue})
    require_shape(op, slot, "past", {query[0], shared, past, width});
  return {query[0], count, query[1], past + query[1], width, width};
}

void infer_joined(const OpView& op, std::span<Facts> out) {
  const Heads heads = joined_heads(op);
  const Type present{DType::Float32,
                     Shape{heads.batch, required_size(op, "kv_num_heads"), heads.keys, heads.key_width}};
  give_results({{DType::Float32, heads.result()}, present, present}, out);
}

Dim joined_flops(const OpView& op, const Facts&) { return joined_heads(op).flops(); }

}  // namespace grouped

namespace multiple {

enum Slot : uint8_t { kQuery, kKey, kValue, kPastKey = 6, kPastValue, kPastLength };

Heads heads_of(const OpView& op) {
  const int64_t count = required_size(op, "num_heads");
  if (op[kQuery].rank() == 5) {
    const Shape& packed = *op[kQuery].shape;
    return {packed[0], count, packed[1], packed[1], packed[4], packed[4]};
  }
  const Shape query = shape_of(op, kQuery, "query", 3);
  Heads heads{query[0], count, query[1], Dim::unknown(), head_width(query[2], count), Dim::unknown()};
  const int rank = op.has(kKey) ? op[kKey].rank() : -1;
  if (rank == 5) {
    heads.keys = op[kKey].dim(1);
    heads.value_width = heads.key_width;
  } else if (rank == 4) {
    require_shape(op, kKey, "key", {heads.batch, count, Dim::unknown(), heads.key_width});
    heads.keys = op[kKey].dim(2);
    require_shape(op, kValue, "value", {heads.batch, count, heads.keys, Dim::unknown()});
    heads.value_width = shape_of(op, kValue, "value", 4)[3];
  } else if (rank >= 0) {
    require_shape(op, kKey, "key", {heads.batch, Dim::unknown(), query[2]});
    heads.keys = op[kKey].dim(1);
    require_shape(op, kValue, "value", {heads.batch, heads.keys, Dim::unknown()});
    heads.value_width = head_width(shape_of(op, kValue, "value", 3)[2], count);
  }
  if (!op.has(kPastKey)) return heads;
  const Dim past = shape_of(op, kPastKey, "past", 4)[2];
  require_shape(op, kPastKey, "past", {heads.batch, count, past, heads.key_width});
  require_shape(op, kPastValue, "past", {heads.batch, count, past, heads.value_width});
  heads.keys = heads.keys + past;
  return heads;
}

void infer(const OpView& op, std::span<Facts> out) {
  Heads heads = heads_of(op);
  // With a length, the past is a buffer with room to spare.
  if (has_inputs_from(op, kPastLength) || (op.has(kPastKey) && (!op.has(kKey) || op[kKey].rank() != 3)))
    heads.keys = Dim::unknown();
  const DType dtype = op[kQuery].dtype;
  const auto present = [&](const Dim& width) {
    return Type{dtype, Shape{heads.batch, heads.count, heads.keys, width}};
  };
  give_results({{dtype, heads.result()}, present(heads.key_width), present(heads.value_width), {}}, out);
}

Dim flops(const OpView& op, const Facts&) { return heads_of(op).flops(); }

}  // namespace multiple

// Attention and QAttention make their own queries, keys and values.
namespace projecting {

enum Slot : uint8_t { kInput, kWeights, kBias };

size_t past_slot(const OpView& op) { return op.node.type == "QAttention" ? 8 : 4; }

Heads heads_of(const OpView& op) {
  const int64_t count = required_size(op, "num_heads");
  const Shape input = shape_of(op, kInput, "input", 3);
  require_shape(op, kWeights, "weights", {input[2], Dim::unknown()});
  const Dim all = shape_of(op, kWeights, "weights", 2)[1];
  require_shape(op, kBias, "bias", {all});
  Shape hidden = shape_from(op.node.attributes.integers("qkv_hidden_sizes"));
  if (hidden.empty()) hidden.assign(3, head_width(all, 3));
  if (hidden.size() != 3 || hidden[0].differs_from(hidden[1]) || Dim(0).at_least(hidden[0]) ||
      Dim(0).at_least(hidden[2]) || all.differs_from(hidden[0] + hidden[1] + hidden[2]))
    fail("widths of {} do not fit the weights {}", to_string(hidden), op[kWeights].to_string());
  Heads heads{
      input[0], count, input[1], input[1], head_width(hidden[0], count), head_width(hidden[2], count)};
  if (const size_t past = past_slot(op); op.has(past)) {
    require_shape(op, past, "past", {2, heads.batch, count, Dim::unknown(), heads.key_width});
    heads.keys = heads.keys + shape_of(op, past, "past", 5)[3];
  }
  return heads;
}

void infer(const OpView& op, std::span<Facts> out) {
  const bool is_quantized = op.node.type == "QAttention";
  require_inputs(op, is_quantized ? 5 : 2, SIZE_MAX);
  Heads heads = heads_of(op);
  if (op.node.attributes.integer("past_present_share_buffer", 0) != 0) heads.keys = Dim::unknown();
  const DType dtype = op[is_quantized ? kBias : kInput].dtype;
  give_results(
      {{dtype, heads.result()}, {dtype, Shape{2, heads.batch, heads.count, heads.keys, heads.key_width}}},
      out);
}

Dim flops(const OpView& op, const Facts&) {
  const Heads heads = heads_of(op);
  return heads.flops() + heads.batch * heads.queries * product(shape_of(op, kWeights, "weights", 2)) * 2;
}

}  // namespace projecting

}  // namespace

std::vector<OpInfo> microsoft_attention_ops() {
  std::vector<OpInfo> ops = {
      {"RotaryEmbedding", rotary_embedding},
      {"GroupQueryAttention", grouped::infer, Trait::None, slots(grouped::kTotalLength), grouped::flops},
      {.type = "MultiHeadAttention", .infer = multiple::infer, .flops = multiple::flops},
      {.type = "Attention", .infer = projecting::infer, .flops = projecting::flops},
      {.type = "QAttention", .infer = projecting::infer, .flops = projecting::flops},
  };
  for (OpInfo& info : ops) info.domain = kMicrosoftDomain;
  ops.push_back({.type = kCachedAttention, .infer = grouped::infer_cached, .flops = grouped::cached_flops});
  ops.push_back({.type = kJoinedAttention, .infer = grouped::infer_joined, .flops = grouped::joined_flops});
  return ops;
}

}  // namespace skewline
