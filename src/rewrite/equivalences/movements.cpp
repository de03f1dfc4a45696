#include "ir/dtype.h"
#include "ops/axes.h"
#include "rewrite/equivalences/spellings.h"
#include "rewrite/rules/views.h"

namespace skewline {
namespace {

struct View {
  Value* x;
  Shape shape;
};

std::optional<View> read_view(const Node& node, Builder&) {
  Value* x = node.input(0);
  if (!x->shape || !node.output()->shape) return std::nullopt;
  if (node.is("Transpose")) {
    Ints order = permutation_of(OpView(node)).value();
    std::erase_if(order, [&](int64_t axis) { return x->dim(axis) == 1; });
    if (!std::ranges::is_sorted(order)) return std::nullopt;
  }
  return View{x, *node.output()->shape};
}

Replacement write_reshape(const View& wanted, Builder& b) { return view(wanted.x, wanted.shape, b); }
Replacement write_flatten(const View& wanted, Builder& b) { return flatten_to(wanted.x, wanted.shape, b); }
Replacement write_unit_axes(const View& wanted, Builder& b) {
  return change_unit_axes(wanted.x, wanted.shape, b);
}

/// A Softmax or LogSoftmax along the last axis of `rows`, and the order that takes its result back.
struct RowWise {
  Value* rows;
  Ints back;
};

std::optional<RowWise> read_softmax(const Node& node, Builder& b) {
  Value* x = node.input(0);
  if (!x->shape) return std::nullopt;
  const auto [first, end] = softmax_axes(OpView(node));
  if (end - first > 1) {
    Shape shape(x->shape->begin(), x->shape->begin() + first);
    shape.push_back(product(std::span(*x->shape).subspan(first)));
    return RowWise{view(x, shape, b), {}};
  }
  Ints order = axes_between(0, x->rank());
  std::swap(order[first], order.back());
  return RowWise{transposed(x, order, b), order};
}

/// A profile lists the values that `axis` may have, and exporters count it from either end.
template <bool counts_from_end>
Replacement write_softmax(const RowWise& softmax, Builder& b) {
  const int64_t axis = counts_from_end ? -1 : softmax.rows->rank() - 1;
  Value* result = b.op(b.root().type, {softmax.rows}, {{"axis", axis}});
  return view(transposed(result, softmax.back, b), *b.root().input(0)->shape, b);
}

Replacement tile_by_concat(Node& node, Builder& b) {
  constexpr int64_t kMostCopies = 64;
  const auto repeats = OpView(node).integers("", 1);
  if (!repeats) return {};
  Value* x = node.input(0);
  for (int64_t axis = 0; axis < std::ssize(*repeats); ++axis) {
    const int64_t copies = (*repeats)[axis];
    if (copies < 1 || copies > kMostCopies) return {};
    if (copies > 1) x = b.op("Concat", std::vector(copies, x), {{"axis", axis}});
  }
  return x;
}

/// How often an Expand repeats each axis of its result.
std::optional<Ints> repeats_of(const Node& expand) {
  const Value& x = *expand.input(0);
  const Value& result = *expand.output();
  if (!x.shape || !result.shape) return std::nullopt;
  Ints repeats;
  for (int axis = -result.rank(); axis < 0; ++axis) {
    const Dim size = -axis <= x.rank() ? x.dim(axis) : 1;
    if (size != result.dim(axis) && (size != 1 || !result.dim(axis).is_constant())) return std::nullopt;
    repeats.push_back(size == result.dim(axis) ? 1 : result.dim(axis).value());
  }
  return repeats;
}

Replacement expand_by_product(Node& node, Builder& b) {
  const auto repeats = repeats_of(node);
  Value* x = node.input(0);
  if (!repeats || !is_float(x->dtype)) return {};
  return b.op("Mul", {x, b.op("Expand", {float_scalar(x->dtype, 1, b), b.integers(*repeats)})});
}

Replacement expand_by_tile(Node& node, Builder& b) {
  const auto repeats = repeats_of(node);
  if (!repeats) return {};
  Shape shape = *node.input(0)->shape;
  shape.insert(shape.begin(), repeats->size() - shape.size(), 1);
  return b.op("Tile", {view(node.input(0), shape, b), b.integers(*repeats)});
}

Replacement pad_by_concat(Node& node, Builder& b) {
  Value* x = node.input(0);
  const auto amounts = pad_amounts(OpView(node));
  const auto pads = amounts ? constants_of(*amounts) : std::nullopt;
  if (node.attributes.string("mode", "constant") != "constant" || !pads || !x->sizes() ||
      !is_float(x->dtype) || std::ranges::any_of(*pads, [](int64_t amount) { return amount < 0; }))
    return {};
  Value* fill = node.input(2) ? node.input(2) : float_scalar(x->dtype, node.attributes.real("value", 0), b);
  const int64_t rank = x->rank();
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto border = [&](int64_t width) {
      Sizes sizes = x->sizes().value();
      sizes[axis] = width;
      return b.op("Expand", {fill, b.integers(sizes)});
    };
    std::vector<Value*> pieces{x};
    if ((*pads)[axis] > 0) pieces.insert(pieces.begin(), border((*pads)[axis]));
    if ((*pads)[axis + rank] > 0) pieces.push_back(border((*pads)[axis + rank]));
    if (pieces.size() > 1) x = b.op("Concat", pieces, {{"axis", axis}});
  }
  return x;
}

Replacement space_to_depth(Node& node, Builder& b) {
  Value* x = node.input(0);
  const int64_t block = node.attributes.integer("blocksize", 0);
  if (x->rank() != 4 || block < 1 || node.attributes.string("mode", "DCR") != "DCR") return {};
  const auto height = Dim::divide_exactly(x->dim(2), block);
  const auto width = Dim::divide_exactly(x->dim(3), block);
  if (!height || !width) return {};
  Value* apart = view(x, {x->dim(0), x->dim(1), *height, block, *width, block}, b);
  return view(b.transpose(apart, {0, 3, 5, 1, 2, 4}), {x->dim(0), x->dim(1) * block * block, *height, *width},
              b);
}

}  // namespace

RuleSet movement_spellings() {
  return concatenate({spellings<View>("view", {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"},
                                      read_view, {write_reshape, write_flatten, write_unit_axes}),
                      spellings<RowWise>("softmax", {"Softmax", "LogSoftmax"}, read_softmax,
                                         {write_softmax<true>, write_softmax<false>}),
                      {spell_out("Tile", tile_by_concat), spell_out("Expand", expand_by_product),
                       spell_out("Expand", expand_by_tile), spell_out("Pad", pad_by_concat),
                       spell_out("SpaceToDepth", space_to_depth)}});
}

}  // namespace skewline
