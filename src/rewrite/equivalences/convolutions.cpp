#include "ops/axes.h"
#include "ops/windows.h"
#include "rewrite/equivalences/spellings.h"

// Convolutions whose strides a device lacks, as ones of stride 1 beside a move between channels and places.
namespace skewline {
namespace {

/// Where the places of a block lie among the channels. These are DepthToSpace's modes.
enum class Layout : uint8_t { ChannelsFirst, PlacesFirst };

/// From [batch, channels × blocks..., places...] to [batch, channels, places × blocks...].
Value* interleave(Value* x, const Dim& channels, const Ints& blocks, Layout layout, Builder& b) {
  const int64_t count = std::ssize(blocks);
  const bool is_first = layout == Layout::ChannelsFirst;
  Shape apart = shape_from(blocks);
  apart.insert(is_first ? apart.begin() : apart.end(), channels);
  apart.insert(apart.begin(), x->dim(0));
  Shape together{x->dim(0), channels};
  Ints order{0, is_first ? 1 : 1 + count};
  for (int64_t axis = 0; axis < count; ++axis) {
    apart.push_back(x->dim(2 + axis));
    together.push_back(x->dim(2 + axis) * blocks[axis]);
    order.insert(order.end(), {2 + count + axis, (is_first ? 2 : 1) + axis});
  }
  return view(b.transpose(view(x, apart, b), order), together, b);
}

Replacement spell_out_depth_to_space(Node& node, Builder& b) {
  Value* x = node.input(0);
  const int64_t block = node.attributes.integer("blocksize", 0);
  const auto channels = x->rank() == 4 ? Dim::divide_exactly(x->dim(1), Dim(block) * block) : std::nullopt;
  if (!channels || block < 1) return {};
  const bool is_first = node.attributes.string("mode", "DCR") == "CRD";
  return interleave(x, *channels, {block, block}, is_first ? Layout::ChannelsFirst : Layout::PlacesFirst, b);
}

/// The result of the root, a ConvTranspose, from all its phases.
Value* spread(Value* phases, const Ints& strides, Layout layout, Builder& b) {
  const Value& result = *b.root().output();
  if (product(shape_from(strides)) == 1) return phases;
  if (strides.size() != 2 || strides[0] != strides[1])
    return interleave(phases, result.dim(1), strides, layout, b);
  Attributes attributes{{"blocksize", strides[0]}};
  if (layout == Layout::ChannelsFirst) attributes.set("mode", "CRD");
  return b.op("DepthToSpace", {phases}, std::move(attributes));
}

/// Empty unless the weights' sizes are known, and the window has no gaps.
std::vector<WindowAxis> dense_axes(const Node& node) {
  const auto sizes = node.input(1)->sizes();
  if (!sizes || std::ranges::count(*sizes, 0) > 0) return {};
  std::vector<WindowAxis> axes = window_axes(OpView(node));
  if (std::ranges::any_of(axes, [](const WindowAxis& axis) { return axis.dilation != 1; })) return {};
  return axes;
}

Ints strides_of(const std::vector<WindowAxis>& axes) {
  Ints strides;
  for (const WindowAxis& axis : axes) strides.push_back(axis.stride);
  return strides;
}

Value* pointwise_weights(Value* weights, const Dim& outputs, const Dim& inputs, size_t axes, Builder& b) {
  Shape shape{outputs, inputs};
  shape.insert(shape.end(), axes, 1);
  return view(weights, shape, b);
}

/// Each place gives a block of its own.
Replacement spread_blocks(Node& node, Builder& b) {
  const std::vector<WindowAxis> axes = dense_axes(node);
  const auto is_block = [](const WindowAxis& axis) {
    return axis.kernel == axis.stride && axis.pad_before == 0 && axis.output == axis.input * axis.stride;
  };
  if (axes.empty() || !std::ranges::all_of(axes, is_block)) return {};
  const Ints strides = strides_of(axes);
  const int64_t places = product(shape_from(strides)).value();
  const int64_t groups = node.attributes.integer("group", 1);
  const int64_t inputs = node.input(1)->dim(0).value() / groups;
  const int64_t outputs = node.input(1)->dim(1).value() * groups;
  Value* turned = b.transpose(view(node.input(1), {groups, inputs, outputs / groups * places}, b), {0, 2, 1});
  std::vector<Value*> operands{node.input(0),
                               pointwise_weights(turned, outputs * places, inputs, axes.size(), b)};
  if (node.input(2)) {
    Value* repeated = b.op("Tile", {view(node.input(2), {outputs, 1}, b), b.integers({1, places})});
    operands.push_back(view(repeated, {outputs * places}, b));
  }
  Value* phases = b.op("Conv", operands, {{"group", groups}, {"kernel_shape", Ints(axes.size(), 1)}});
  return spread(phases, strides, Layout::ChannelsFirst, b);
}

/// The Conv that gives every stride-th place of a ConvTranspose's result. `phase` counts through a block.
Value* convolve_phase(const Node& node, const std::vector<WindowAxis>& axes, int64_t phase, Builder& b) {
  const int64_t count = std::ssize(axes);
  Ints last_taps(count), steps(count), kernel(count), pads(2 * count);
  for (int64_t index = count; index-- > 0;) {
    const WindowAxis& axis = axes[index];
    const int64_t place = phase % axis.stride + axis.pad_before.value();
    phase /= axis.stride;
    const int64_t first_tap = place % axis.stride;
    kernel[index] = (axis.kernel - first_tap + axis.stride - 1) / axis.stride;
    last_taps[index] = first_tap + (kernel[index] - 1) * axis.stride;
    steps[index] = -axis.stride;
    pads[count + index] = place / axis.stride;
    pads[index] = kernel[index] - 1 - pads[count + index];
    if (pads[index] < 0) return nullptr;
  }
  Ints order = axes_between(0, 2 + count);
  std::swap(order[0], order[1]);
  Value* taps = b.slice(node.input(1), last_taps, Ints(count, INT64_MIN), axes_between(2, 2 + count), steps);
  std::vector<Value*> operands{node.input(0), b.transpose(taps, order)};
  if (node.input(2)) operands.push_back(node.input(2));
  return b.op("Conv", operands, {{"kernel_shape", kernel}, {"pads", pads}});
}

/// For blocks that overlap, where the result is the stride times as large.
Replacement spread_phases(Node& node, Builder& b) {
  constexpr int64_t kMostPhases = 16;
  const std::vector<WindowAxis> axes = dense_axes(node);
  const auto is_scaled = [](const WindowAxis& axis) {
    return axis.output == axis.input * axis.stride && axis.pad_before.is_constant() &&
           axis.pad_before.at_least(0);
  };
  const Dim phases = product(shape_from(strides_of(axes)));
  if (axes.empty() || !std::ranges::all_of(axes, is_scaled) || !Dim(kMostPhases).at_least(phases) ||
      node.attributes.integer("group", 1) != 1 || b.opset() < 10)
    return {};
  std::vector<Value*> results;
  for (int64_t phase = 0; phase < phases.value(); ++phase) {
    if (!results.emplace_back(convolve_phase(node, axes, phase, b))) return {};
  }
  Value* all = results.size() == 1 ? results.front() : b.op("Concat", results, {{"axis", int64_t{1}}});
  return spread(all, strides_of(axes), Layout::PlacesFirst, b);
}

/// The other way: each patch of a Conv's input becomes the channels of one place.
Replacement gather_patches(Node& node, Builder& b) {
  const std::vector<WindowAxis> axes = dense_axes(node);
  const auto is_patch = [](const WindowAxis& axis) {
    return axis.kernel == axis.stride && axis.pad_before == 0 && axis.input == axis.output * axis.stride;
  };
  const Dim places = product(shape_from(strides_of(axes)));
  if (places == 1 || !std::ranges::all_of(axes, is_patch)) return {};
  Value* x = node.input(0);
  Shape apart{x->dim(0), x->dim(1)};
  Shape together{x->dim(0), x->dim(1) * places};
  Ints order(2 + 2 * axes.size());
  order[1] = 1;
  for (size_t index = 0; index < axes.size(); ++index) {
    order[2 + axes.size() + index] = std::ssize(apart);
    order[2 + index] = std::ssize(apart) + 1;
    apart.insert(apart.end(), {axes[index].output, axes[index].stride});
    together.push_back(axes[index].output);
  }
  Value* weights = node.input(1);
  std::vector<Value*> operands{
      view(b.transpose(view(x, apart, b), order), together, b),
      pointwise_weights(weights, weights->dim(0), weights->dim(1) * places, axes.size(), b)};
  if (node.input(2)) operands.push_back(node.input(2));
  return b.op("Conv", operands,
              {{"group", node.attributes.integer("group", 1)}, {"kernel_shape", Ints(axes.size(), 1)}});
}

}  // namespace

RuleSet convolution_spellings() {
  return {spell_out("DepthToSpace", spell_out_depth_to_space), spell_out("ConvTranspose", spread_blocks),
          spell_out("ConvTranspose", spread_phases), spell_out("Conv", gather_patches)};
}

}  // namespace skewline
