#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/lower/definitions.h"
#include "ops/operator_table.h"

// RotaryEmbedding, both ONNX Runtime's and the standard one that was made after it.
namespace skewline::cpu {
namespace {

struct RotaryOperands {
  explicit RotaryOperands(const Node& node)
      : x(node.input(0)),
        cosines(node.input(node.is_standard() ? 1 : 2)),
        sines(node.input(node.is_standard() ? 2 : 3)),
        positions(node.input(node.is_standard() ? 3 : 1)) {}

  Value* x;
  Value* cosines;
  Value* sines;
  Value* positions;
};

bool is_plain_rotation(const Node& node) {
  const auto [x, cosines, sines, positions] = RotaryOperands(node);
  const auto is_table = [&, dtype = x->dtype, rank = positions ? 2 : 3](const Value* table) {
    return table->dtype == dtype && table->rank() == rank;
  };
  const bool has_positions =
      !positions || (positions->dtype == DType::Int64 && positions->shape && positions->rank() <= 2 &&
                     (positions->rank() == 2 || !node.is_standard()));
  return is_wide_float(x->dtype) && (x->rank() == 3 || x->rank() == 4) && is_table(cosines) &&
         is_table(sines) && has_positions && node.attributes.integer("is_packed_batching", 0) == 0 &&
         node.attributes.real("scale", 1) == 1;
}

/// A pair (x, y) becomes (x, y) cos + (y, x) (-sin, sin). The two factors are the same in every layer, so
/// they are computed once.
Replacement spell_out_rotation(Node& node, Builder& b) {
  const RotaryOperands given(node);
  const bool is_flat = given.x->rank() == 3;
  const bool is_interleaved = node.attributes.integer("interleaved", 0) != 0;
  const int64_t pair_axis = is_interleaved ? -1 : -2;
  const int64_t rotated_width = node.attributes.integer("rotary_embedding_dim", 0);
  Value* two = b.integers({2});
  Value* pairs = rotated_width > 0 ? b.integers({rotated_width / 2})
                                   : size_of(given.cosines, given.cosines->rank() - 1, b);
  Value* width = b.op("Mul", {pairs, two});
  const auto leading = [&](Value* value, int64_t count) { return b.op("Shape", {value}, {{"end", count}}); };

  Value* heads = given.x;
  if (is_flat) {
    const int64_t listed = node.attributes.integer("num_heads", 0);
    Value* hidden = size_of(given.x, 2, b);
    Value* count = listed > 0 ? b.integers({listed}) : b.op("Div", {hidden, width});
    heads = reshaped(given.x, {leading(given.x, 2), count, b.op("Div", {hidden, count})}, b);
  }
  Value* positions = given.positions;
  // A lone position is that of the first token.
  if (positions && positions->rank() < 2) {
    Value* steps = count_up_to(size_of(given.x, is_flat ? 1 : 2, b), b);
    positions = b.op("Add", {steps, b.reshape(positions, {1, 1})});
  }
  const auto rows_of = [&](Value* table) { return positions ? b.op("Gather", {table, positions}) : table; };
  const auto paired = [&](Value* first, Value* second) {
    Value* both = b.op("Concat", {b.unsqueeze(first, {pair_axis}), b.unsqueeze(second, {pair_axis})},
                       {{"axis", pair_axis}});
    return b.unsqueeze(reshaped(both, {leading(first, 2), width}, b), {is_flat ? 2 : 1});
  };
  Value* cosines = rows_of(given.cosines);
  Value* sines = rows_of(given.sines);

  Value* rotated = rotated_width > 0 ? b.slice(heads, {0}, {rotated_width}, {3}) : heads;
  Value* apart =
      reshaped(rotated, {leading(heads, 3), is_interleaved ? pairs : two, is_interleaved ? two : pairs}, b);
  Value* swapped =
      reshaped(b.slice(apart, {-1}, {INT64_MIN}, {pair_axis}, {-1}), {leading(heads, 3), width}, b);
  Value* result = b.op("Add", {b.op("Mul", {rotated, paired(cosines, cosines)}),
                               b.op("Mul", {swapped, paired(b.op("Neg", {sines}), sines)})});
  if (rotated_width > 0 && heads->dim(3) != rotated_width)
    result =
        b.op("Concat", {result, b.slice(heads, {rotated_width}, {INT64_MAX}, {3})}, {{"axis", int64_t{3}}});
  return reshaped(result, {b.op("Shape", {given.x})}, b);
}

}  // namespace

std::vector<Lowering> rotary_lowerings() {
  return {{"spell-out-rotation", {"RotaryEmbedding"}, is_plain_rotation, spell_out_rotation},
          {"spell-out-contributed-rotation",
           {"RotaryEmbedding"},
           is_plain_rotation,
           spell_out_rotation,
           kMicrosoftDomain}};
}

}  // namespace skewline::cpu
