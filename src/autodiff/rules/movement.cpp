#include "autodiff/gradient_rule.h"
#include "base/fail.h"
#include "ops/axes.h"

namespace skewline::train {
namespace {

int64_t axis_of(const Backward& g) { return resolve_axis(g.attributes().integer("axis", 0), g.x()->rank()); }

// ScatterElements serves every gather, since ONNX Runtime's ScatterND loses updates to a repeated index when
// it has several threads.
Term scatter_add(Term total, Term indices, Term updates, int64_t axis) {
  return op("ScatterElements", {total, indices, updates}, {{"axis", axis}, {"reduction", "add"}});
}

/// Adds `pieces` to `total` where a Gather along `axis` would take them from.
Term ungather(Term total, Term indices, Term pieces, int64_t axis) {
  const int64_t rank = total->rank();
  const Term count = unsqueeze(count_of(indices, axes_between(0, indices->rank())), {0});
  const Term sizes = concat({sizes_of(total, 0, axis), count, sizes_of(total, axis + 1, rank)});
  const Term spread = op("Expand", {along_axis(reshape(indices, count), axis, rank), sizes});
  return scatter_add(total, spread, reshape(pieces, sizes), axis);
}

/// For an operator that takes from each axis on its own. `choose` does to the positions along an axis what
/// the operator does to that axis, or returns nothing if it leaves the axis alone.
Term ungather_axes(const Backward& g, FunctionRef<Term(int64_t axis, Term all)> choose) {
  const Term x = g.x();
  Term result = g.dy();
  for (int64_t axis = 0; axis < x->rank(); ++axis) {
    const Term chosen = choose(axis, positions(count_of(x, {axis})));
    if (!chosen) continue;
    const Term sizes = concat({sizes_of(x, 0, axis + 1), sizes_of(g.y(), axis + 1, x->rank())});
    result = ungather(filled(sizes, x->dtype, 0), chosen, result, axis);
  }
  return result;
}

void view(Backward& g) { g.give(0, reshape(g.dy(), sizes_of(g.x()))); }

void permute(Backward& g) {
  g.give(0, transpose(g.dy(), inverse_permutation(permutation_of(OpView(g.node())).value())));
}

void join(Backward& g) {
  const int64_t axis = axis_of(g);
  std::vector<Term> sizes;
  for (size_t slot = 0; slot < g.node().inputs().size(); ++slot)
    sizes.push_back(sizes_of(g.x(slot), axis, axis + 1));
  for (size_t slot = 0; const Term& part : split(g.dy(), axis, sizes)) g.give(slot++, part);
}

void unsplit(Backward& g) {
  std::vector<Term> parts;
  for (size_t index = 0; index < g.node().output_count(); ++index) parts.push_back(g.dy(index));
  g.give(0, concat(parts, axis_of(g)));
}

void slice(Backward& g) {
  const OpView view(g.node());
  const int64_t rank = g.x()->rank();
  if (const auto ranges = slice_ranges(view)) {
    Shape starts;
    for (const SliceRange& range : *ranges) starts.push_back(range.step == 1 ? range.start : Dim::unknown());
    if (const auto known = constants_of(starts)) {
      const Term before = g.x().integers(*known);
      return g.give(0, op("Pad", {g.dy(), concat({before, sizes_of(g.x()) - sizes_of(g.y()) - before})}));
    }
  }
  const auto starts = view.dims("", 1);
  const auto axes = view.integers("", 3, axes_between(0, starts ? std::ssize(*starts) : 0));
  if (!axes || axes->empty()) fail("its axes are not known");
  g.give(0, ungather_axes(g, [&](int64_t axis, Term all) {
           const auto listed =
               std::ranges::find(*axes, axis, [&](int64_t a) { return resolve_axis(a, rank); });
           if (listed == axes->end()) return Term();
           const auto own = [&](size_t slot) {
             return g.x(slot) ? op("Gather", {g.x(slot), all.integers({listed - axes->begin()})}) : Term();
           };
           // ONNX Runtime's optimizer overlooks the steps of a Slice that has no axes.
           return op("Slice", {all, own(1), own(2), cast(all.integers({0}), g.x(1)->dtype), own(4)});
         }));
}

void pad(Backward& g) {
  const int64_t rank = g.x()->rank();
  if (g.attributes().string("mode", "constant") == "constant") {
    const Term inside = op("Pad", {g.dy(), -g.x(1), Term(), g.x(3)});
    g.give(0, inside);
    if (!g.wants(2)) return;
    const Ints all = axes_between(0, rank);
    return g.give(2, reshape(sum(g.dy(), all, false) - sum(inside, all, false), sizes_of(g.x(2))));
  }
  const auto amounts = pad_amounts(OpView(g.node()));
  const auto known = amounts ? constants_of(*amounts) : std::nullopt;
  if (!known) fail("its amounts are not constant");
  g.give(0, ungather_axes(g, [&](int64_t axis, Term all) {
           const Ints own{(*known)[axis], (*known)[axis + rank]};
           return own == Ints{0, 0} ? Term() : op("Pad", {all, all.integers(own)}, g.attributes());
         }));
}

void expand(Backward& g) { g.give_summed(0, g.dy()); }

// Each axis becomes two: the repeat, and the place within it.
void tile(Backward& g) {
  std::vector<Term> sizes;
  Ints repeats;
  for (int64_t axis = 0; axis < g.x()->rank(); ++axis) {
    sizes.insert(sizes.end(),
                 {op("Gather", {g.x(1), g.x().integers({axis})}), sizes_of(g.x(), axis, axis + 1)});
    repeats.push_back(2 * axis);
  }
  g.give(0, sizes.empty() ? g.dy() : sum(reshape(g.dy(), concat(sizes)), repeats, false));
}

void triangle(Backward& g) { g.give(0, op("Trilu", {g.dy(), g.x(1)}, g.attributes())); }

void gather(Backward& g) {
  g.give_sparse(0, [&](Term total) { return ungather(total, g.x(1), g.dy(), axis_of(g)); });
}

void gather_elements(Backward& g) {
  const int64_t axis = axis_of(g);
  Shape one_of_each = *g.x()->shape;
  one_of_each[axis] = 1;
  if (g.x(1)->shape != one_of_each)
    return g.give_sparse(0, [&](Term total) { return scatter_add(total, g.x(1), g.dy(), axis); });
  // A label picks one class of each row. As a comparison, that fuses with what reads it.
  const Term count = count_of(g.x(), {axis});
  const Term label = op("Mod", {cast(g.x(1), DType::Int64), count});
  g.give(0, only_where(equal(along_axis(positions(count), axis, g.x()->rank()), label), g.dy()));
}

void gather_nd(Backward& g) {
  const Dim& depth = g.x(1)->dim(-1);
  if (!depth.is_constant()) fail("the length of its indices is not known");
  const int64_t indexed = g.attributes().integer("batch_dims", 0) + depth.value();
  const Term all = reshape(positions(count_of(g.x(), axes_between(0, indexed))), sizes_of(g.x(), 0, indexed));
  const Term rows = op("GatherND", {all, g.x(1)}, g.attributes());
  g.give_sparse(0, [&](Term total) {
    return reshape(ungather(flatten(total, indexed), rows, g.dy(), 0), sizes_of(g.x()));
  });
}

void scatter(Backward& g) {
  const std::string reduction = g.attributes().string("reduction", "none");
  if (reduction != "none" && reduction != "add") fail("there is no rule for the reduction '{}'", reduction);
  g.give(0, reduction == "add" ? g.dy()
                               : op(g.node().type, {g.dy(), g.x(1), zeros_like(g.x(2))}, g.attributes()));
  g.give(2, g.node().is("ScatterND") ? op("GatherND", {g.dy(), g.x(1)})
                                     : op("GatherElements", {g.dy(), g.x(1)}, {{"axis", axis_of(g)}}));
}

}  // namespace

std::vector<GradientRule> movement_gradients() {
  return {
      {{"Reshape", "Flatten", "Squeeze", "Unsqueeze"}, 1, view},
      {{"Transpose"}, 1, permute},
      {{"Concat"}, GradientRule::kAllInputs, join},
      {.types = {"Split"}, .smooth_inputs = 1, .backward = unsplit, .serves_all_outputs = true},
      {{"Slice"}, 1, slice},
      {{"Pad"}, 3, pad},
      {{"Expand"}, 1, expand},
      {{"Tile"}, 1, tile},
      {{"Trilu"}, 1, triangle},
      {{"Gather"}, 1, gather},
      {{"GatherElements"}, 1, gather_elements},
      {{"GatherND"}, 1, gather_nd},
      {{"ScatterND", "ScatterElements"}, 3, scatter},
  };
}

}  // namespace skewline::train
