#include "backends/cpu/lower/sinking.h"

#include "ir/tensor_storage.h"
#include "ops/axes.h"
#include "ops/families/moments.h"

namespace skewline::cpu {
namespace {

/// A node's first input, as the Transpose of a source.
struct Transposed {
  Value* source;
  Ints order;

  int64_t rank() const { return std::ssize(order); }
  /// The source's names for some of the input's axes.
  Ints source_axes(Ints axes) const {
    for (int64_t& axis : axes) axis = order[resolve_axis(axis, rank())];
    return axes;
  }
  /// Whether it brings the channels to the front, as that after a convolution does.
  bool is_from_channels_last() const {
    return rank() > 2 && order[0] == 0 && order[1] == rank() - 1 &&
           std::is_sorted(order.begin() + 2, order.end());
  }
};

Replacement sink_through_resize(Node& node, const Transposed& input, Builder& b) {
  // A segmenter's last step enlarges its classes, which are cheaper to transpose beforehand.
  if (node.output()->is_graph_output() && node.output()->uses().size() == 1) return {};
  Operator moved = node;
  moved.attributes.set("axes",
                       input.source_axes(node.attributes.integers("axes", axes_between(0, input.rank()))));
  std::vector<Value*> inputs = node.inputs();
  inputs[0] = input.source;
  return b.transpose(b.node(std::move(moved), inputs).output(), input.order);
}

/// For an operator whose fourth input lists the axes that its second speaks of, by default the first `count`.
Replacement sink_by_axes(Node& node, const Transposed& input, int64_t count, Attributes attributes,
                         Builder& b) {
  const auto axes = OpView(node).integers("axes", 3, axes_between(0, count));
  if (!axes || !input.is_from_channels_last()) return {};
  std::vector<Value*> inputs = node.inputs();
  inputs.resize(std::max<size_t>(inputs.size(), 4));
  inputs[0] = input.source;
  inputs[3] = b.integers(input.source_axes(*axes));
  return b.transpose(b.op(node.type, inputs, std::move(attributes)), input.order);
}

Replacement sink_through_slice(Node& node, const Transposed& input, Builder& b) {
  const Value* starts = node.input(1);
  const auto sizes = starts && starts->dtype == DType::Int64 ? starts->sizes() : std::nullopt;
  return sizes && sizes->size() == 1 ? sink_by_axes(node, input, sizes->front(), {}, b) : Replacement();
}

Replacement sink_through_pad(Node& node, const Transposed& input, Builder& b) {
  return node.input(1) ? sink_by_axes(node, input, input.rank(), node.attributes, b) : Replacement();
}

Replacement sink_by_axis(Node& node, const Transposed& input, Builder& b) {
  // Moments keep their channels second or last.
  const int64_t axis = node.attributes.integer("axis", 0);
  if (!input.is_from_channels_last() || (node.is(kGroupMoments) && axis != 1)) return {};
  Operator moved = node;
  moved.attributes.set("axis", input.source_axes({axis})[0]);
  std::vector<Value*> inputs = node.inputs();
  inputs[0] = input.source;
  std::vector<Value*> pieces;
  for (Value* piece : b.node(std::move(moved), inputs, node.output_count()).outputs())
    pieces.push_back(b.transpose(piece, input.order));
  return pieces;
}

/// For one that only regroups positions, as between the tokens and the maps of a vision transformer.
Replacement sink_through_reshape(Node& node, const Transposed& input, Builder& b) {
  const Value& from = *node.input(0);
  const Value& to = *node.output();
  Value* target = node.input(1);
  if (!input.is_from_channels_last() || !target || !from.shape || to.rank() < 3 || to.dim(0) != from.dim(0) ||
      to.dim(1) != from.dim(1) || !to.dim(1).is_constant() || to.dim(1) == 0)
    return {};
  // A zero among the positions copies a size by its place, and both move by one.
  Value* moved = b.op("Concat",
                      {b.slice(target, {0}, {1}, {0}), b.slice(target, {2}, {to.rank()}, {0}),
                       b.integers({to.dim(1).value()})},
                      {{"axis", int64_t{0}}});
  return b.transpose(b.like(node, {input.source, moved}),
                     inverse_permutation(channels_last_order(to.rank())));
}

Rule sinking(const char* name, const std::vector<std::string_view>& types,
             Replacement (*sink)(Node&, const Transposed&, Builder&)) {
  return Rule(name, "").on(types).replace([sink](Node& node, Builder& b) {
    const Node* transpose = b.producer(node.input(0), "Transpose");
    const auto order = transpose ? permutation_of(OpView(*transpose)) : std::nullopt;
    return order ? sink(node, {transpose->input(0), *order}, b) : Replacement();
  });
}

}  // namespace

RuleSet transpose_sinking_rules() {
  return {sinking("sink-transpose-resize", {"Resize", "Upsample"}, sink_through_resize),
          sinking("sink-transpose-reshape", {"Reshape"}, sink_through_reshape),
          sinking("sink-transpose-slice", {"Slice"}, sink_through_slice),
          sinking("sink-transpose-computed-pad", {"Pad"}, sink_through_pad),
          sinking("sink-transpose-axis", {"Split", kGroupMoments}, sink_by_axis)};
}

}  // namespace skewline::cpu
