#include "backends/cpu/lower/transposed_conv.h"

#include <algorithm>

#include "ops/axes.h"
#include "ops/windows.h"

namespace skewline::cpu {
namespace {

struct Axis {
  int64_t stride;
  /// Of each phase.
  int64_t taps;
  int64_t cut_before;
  int64_t cut_after;
};

/// Nothing if the node is not of the kind that is handled here.
std::vector<Axis> axes_of(const Node& node) {
  const Attributes& attributes = node.attributes;
  const auto sizes = node.input(1)->sizes();
  if (!sizes || sizes->size() < 3 || sizes->size() > 5 || std::ranges::count(*sizes, 0) > 0) return {};
  const size_t count = sizes->size() - 2;
  const Ints ones(count, 1);
  const Ints kernel(sizes->begin() + 2, sizes->end());
  const Ints strides = attributes.integers("strides", ones);
  const Ints pads = attributes.integers("pads", Ints(2 * count));
  const Ints added = attributes.integers("output_padding", Ints(count));
  if (attributes.integer("group", 1) != 1 || attributes.integers("dilations", ones) != ones ||
      attributes.string("auto_pad", "NOTSET") != "NOTSET" || !attributes.integers("output_shape").empty() ||
      attributes.integers("kernel_shape", kernel) != kernel || strides.size() != count ||
      pads.size() != 2 * count || added.size() != count)
    return {};
  std::vector<Axis> axes;
  for (size_t axis = 0; axis < count; ++axis) {
    if (strides[axis] < 1 || kernel[axis] % strides[axis] != 0 || pads[axis] < 0 || added[axis] < 0 ||
        added[axis] > pads[count + axis] || std::max(pads[axis], pads[count + axis]) > kernel[axis])
      return {};
    axes.push_back(
        {strides[axis], kernel[axis] / strides[axis], pads[axis], pads[count + axis] - added[axis]});
  }
  return axes;
}

/// From [inputs, outputs, taps × stride...] to [strides... × outputs, inputs, taps in reverse...].
Value* weights_by_phase(Value* weights, const std::vector<Axis>& axes, Builder& b) {
  const Sizes sizes = weights->sizes().value();
  const int64_t count = std::ssize(axes);
  Ints apart{sizes[0], sizes[1]};
  Ints together{-1, sizes[0]};
  Ints tap_axes;
  Ints order;
  for (const Axis& axis : axes) {
    tap_axes.push_back(std::ssize(apart));
    order.push_back(std::ssize(apart) + 1);
    apart.insert(apart.end(), {axis.taps, axis.stride});
    together.push_back(axis.taps);
  }
  order.insert(order.end(), {1, 0});
  order.insert(order.end(), tap_axes.begin(), tap_axes.end());
  Value* reversed =
      b.slice(b.reshape(weights, apart), Ints(count, -1), Ints(count, INT64_MIN), tap_axes, Ints(count, -1));
  return b.reshape(b.transpose(reversed, order), together);
}

/// From [batch, places..., strides... × channels] to [batch, places × stride..., channels].
Value* interleave(Value* phases, const std::vector<Axis>& axes, int64_t channels, Builder& b) {
  const int64_t count = std::ssize(axes);
  Ints apart(1 + count, 0);
  Ints factors{1};
  Ints order{0};
  for (int64_t index = 0; index < count; ++index) {
    apart.push_back(axes[index].stride);
    factors.push_back(axes[index].stride);
    order.insert(order.end(), {1 + index, 1 + count + index});
  }
  apart.push_back(channels);
  order.push_back(1 + 2 * count);
  Value* leading = b.op("Mul", {b.slice(b.op("Shape", {phases}), {0}, {-1}, {0}), b.integers(factors)});
  Value* together = b.op("Concat", {leading, b.integers({channels})}, {{"axis", int64_t{0}}});
  return b.op("Reshape", {b.transpose(b.reshape(phases, apart), order), together});
}

}  // namespace

bool has_equal_phases(const Node& node) { return !axes_of(node).empty(); }

Replacement convolve_phases(Node& node, Builder& b) {
  const std::vector<Axis> axes = axes_of(node);
  const size_t count = axes.size();
  int64_t phases = 1;
  Ints pads(2 * count);
  Ints spatial;
  Ints starts;
  Ints ends;
  for (size_t index = 0; index < count; ++index) {
    const Axis& axis = axes[index];
    phases *= axis.stride;
    // Places whose phases would all be cut off are not computed.
    const int64_t before = std::min(axis.cut_before / axis.stride, axis.taps - 1);
    const int64_t after = std::min(axis.cut_after / axis.stride, axis.taps - 1);
    pads[index] = axis.taps - 1 - before;
    pads[count + index] = axis.taps - 1 - after;
    spatial.push_back(std::ssize(spatial) + 1);
    starts.push_back(axis.cut_before - before * axis.stride);
    ends.push_back(axis.cut_after == after * axis.stride ? INT64_MAX : after * axis.stride - axis.cut_after);
  }
  const Ints channels_last = channels_last_order(std::ssize(axes) + 2);
  std::vector<Value*> inputs{b.transpose(node.input(0), channels_last),
                             weights_by_phase(node.input(1), axes, b)};
  if (node.input(2)) inputs.push_back(b.op("Tile", {node.input(2), b.integers({phases})}));
  Value* whole =
      interleave(b.op(kChannelsLastConv, inputs, {{"pads", pads}}), axes, node.input(1)->dim(1).value(), b);
  return b.transpose(b.slice(whole, starts, ends, spatial), inverse_permutation(channels_last));
}

}  // namespace skewline::cpu
