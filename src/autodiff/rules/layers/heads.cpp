#include "autodiff/rules/layers/heads.h"

#include "autodiff/gradient_rule.h"
#include "base/fail.h"
#include "ops/operator_table.h"

namespace skewline::train {
namespace {

/// With a `width`, only so much of each head is rotated, however wide the tables are.
Term rotate_input(const Backward& g, Rotation rotation, Term head_count) {
  if (const int64_t width = g.attributes().integer("rotary_embedding_dim", 0); width > 0) {
    for (Term* table : {&rotation.cosines, &rotation.sines})
      *table = table->with(table->builder->slice(table->value, {0}, {width / 2}, {2}));
  }
  return g.x()->rank() == 4 ? rotation(g.x()) : merge_heads(rotation(split_heads(g.x(), head_count)));
}

std::vector<Term> rotary_embedding(const Backward& g) {
  const bool is_interleaved = g.attributes().integer("interleaved", 0) != 0;
  const Rotation rotation =
      g.x(3) ? rotation_at(g.x(3), g.x(1), g.x(2), is_interleaved) : Rotation{g.x(1), g.x(2), is_interleaved};
  return {rotate_input(g, rotation, g.x().integers({g.attributes().integer("num_heads", 0)}))};
}

std::vector<Term> contributed_rotary_embedding(const Backward& g) {
  if (g.attributes().integer("is_packed_batching", 0) != 0) fail("there is no rule for is_packed_batching");
  const int64_t axis = g.x()->rank() - 2;
  // A single position is that of the first.
  const Term places =
      g.x(1)->rank() == 2 ? g.x(1) : unsqueeze(positions(count_of(g.x(), {axis})) + g.x(1), {0});
  const int64_t heads = g.attributes().integer("num_heads", 0);
  return {rotate_input(
      g, rotation_at(places, g.x(2), g.x(3), g.attributes().integer("interleaved", 0) != 0),
      heads > 0 ? g.x().integers({heads}) : sizes_of(g.x(), 2, 3) / (sizes_of(g.x(2), 1, 2) * 2))};
}

}  // namespace

Term split_heads(Term x, Term count) {
  if (x->rank() != 3) fail("'{}' is {}, but needs three axes", x->name, x->to_string());
  return transpose(reshape(x, concat({sizes_of(x, 0, 2), count, sizes_of(x, 2, 3) / count})), {0, 2, 1, 3});
}

Term merge_heads(Term heads) {
  const Term rows = transpose(heads, {0, 2, 1, 3});
  return reshape(rows, concat({sizes_of(rows, 0, 2), sizes_of(rows, 2, 3) * sizes_of(rows, 3, 4)}));
}

Term Rotation::operator()(Term heads) const {
  if (cosines->rank() != 3 || sines->rank() != 3) fail("its tables or its positions have the wrong rank");
  const Term pairs = sizes_of(cosines, 2, 3);
  std::vector<Term> parts{heads};
  if (heads->dim(3) != cosines->dim(2) * 2)
    parts = split(heads, 3, {pairs * 2, sizes_of(heads, 3, 4) - pairs * 2});

  const Term one = heads.integers({1});
  const std::vector<Term> halves =
      is_interleaved
          ? split(reshape(parts[0], concat({sizes_of(heads, 0, 3), pairs, one * 2})), -1, {one, one})
          : split(parts[0], -1, {pairs, pairs});
  const Ints added = is_interleaved ? Ints{1, 4} : Ints{1};
  const Term cosine = unsqueeze(cosines, added);
  const Term sine = unsqueeze(sines, added);
  const Term turned =
      concat({halves[0] * cosine - halves[1] * sine, halves[0] * sine + halves[1] * cosine}, -1);
  parts[0] = is_interleaved ? reshape(turned, sizes_of(parts[0])) : turned;
  return parts.size() == 1 ? parts[0] : concat(parts, 3);
}

Rotation rotation_at(Term places, Term cosines, Term sines, bool is_interleaved) {
  return {op("Gather", {cosines, places}), op("Gather", {sines, places}), is_interleaved};
}

std::vector<GradientRule> rotary_gradients() {
  return {{.types = {"RotaryEmbedding"}, .smooth_inputs = 3, .spell_out = rotary_embedding},
          {.types = {"RotaryEmbedding"},
           .smooth_inputs = 4,
           .spell_out = contributed_rotary_embedding,
           .domain = kMicrosoftDomain}};
}

}  // namespace skewline::train
