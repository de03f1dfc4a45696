#include "ops/windows.h"

#include "base/text.h"
#include "ops/families/sampling.h"

namespace skewline {
namespace {

constexpr int64_t kMaxExtent = INT32_MAX;

bool has_weights(const Node& node) { return node.type.find("Conv") != std::string::npos; }
int channel_axis(const Node& node) { return node.is_internal() ? -1 : 1; }

std::optional<Ints> kernel_sizes(const OpView& op) {
  const auto* listed = op.node.attributes.find<Ints>("kernel_shape");
  const size_t slot = op.node.is("QLinearConv") ? 3 : 1;
  if (has_weights(op.node) && op[slot].rank() >= 2) {
    const auto actual = constants_of(std::span(*op[slot].shape).subspan(2));
    if (actual && listed && *actual != *listed)
      fail("kernel_shape [{}] is not that of {}", join(*listed), op[slot].to_string());
    if (actual) return actual;
  }
  return listed ? std::optional(*listed) : std::nullopt;
}

Ints per_axis(const Node& node, const char* name, size_t count, int64_t least) {
  Ints values = node.attributes.integers(name, Ints(count, least));
  const auto is_valid = [&](int64_t value) { return value >= least && value <= kMaxExtent; };
  if (values.size() != count || !std::ranges::all_of(values, is_valid))
    fail("{} [{}] is not valid here", name, join(values));
  return values;
}

void pad_to_same_size(WindowAxis& axis, bool extra_after) {
  axis.output = Dim::floor_divide(axis.input + (axis.stride - 1), axis.stride);
  Dim total = (axis.output - 1) * axis.stride + axis.span() - axis.input;
  if (!total.at_least(0)) total = total.is_constant() ? 0 : Dim::unknown();
  const Dim half = Dim::floor_divide(total, 2);
  axis.pad_before = extra_after ? half : total - half;
  axis.pad_after = total - axis.pad_before;
}

void slide(WindowAxis& axis, bool round_up) {
  const Dim room = axis.input + axis.pad_before + axis.pad_after - axis.span();
  axis.output = Dim::floor_divide(room + (round_up ? axis.stride - 1 : 0), axis.stride) + 1;
  if (round_up) {
    // A window may not start in the padding at the end.
    const Dim most = Dim::floor_divide(axis.input + axis.pad_before + (axis.stride - 1), axis.stride);
    const bool cannot_happen = axis.pad_after.value() + axis.stride <= axis.span();
    if (!cannot_happen) axis.output = Dim::min(axis.output, most);
  }
}

/// A pool may have no window at all, where a convolution needs one.
void require_windows(const Node& node, const WindowAxis& axis) {
  const int64_t least = has_weights(node) && axis.input != 0 ? 1 : 0;
  if (axis.output.is_constant() && axis.output.value() < least)
    fail("a window of {} does not fit a size of {}", axis.span(), axis.input.to_string());
}

/// Where a ConvTranspose is told its size, or asked for the same size, it cuts what is too much from both
/// ends. What is too little it adds at the end.
void spread(WindowAxis& axis, int64_t added, std::optional<Dim> wanted, bool extra_after) {
  const Dim whole = (axis.input - 1) * axis.stride + axis.span();
  if (!wanted) {
    axis.pad_after = axis.pad_after - added;
    axis.output = whole - axis.pad_before - axis.pad_after;
    return;
  }
  axis.output = *wanted;
  Dim excess = whole + added - axis.output;
  if (!excess.at_least(0)) excess = excess.is_constant() ? 0 : Dim::unknown();
  const Dim half = Dim::floor_divide(excess, 2);
  axis.pad_before = extra_after ? half : excess - half;
  axis.pad_after = whole - axis.output - axis.pad_before;
}

std::optional<Dim> wanted_size(const Node& node, size_t index, size_t count) {
  const Ints sizes = node.attributes.integers("output_shape");
  if (sizes.empty()) return std::nullopt;
  // Some exporters list the batch and the channels too.
  if (sizes.size() != count && sizes.size() != count + 2)
    fail("output_shape [{}] is not valid here", join(sizes));
  return sizes[sizes.size() - count + index];
}

Shape output_shape(const OpView& op, const Dim& channels) {
  const std::vector<WindowAxis> axes = window_axes(op);
  Shape shape{op[0].dim(0)};
  for (int axis = 0; axis < op[0].rank() - 2; ++axis)
    shape.push_back(axes.empty() ? Dim::unknown() : axes[axis].output);
  shape.insert(op.node.is_internal() ? shape.end() : shape.begin() + 1, channels);
  return shape;
}

void require_image(const Facts& data) {
  if (data.rank() < 3) fail("{} has no spatial axis", data.to_string());
}

void conv(const OpView& op, std::span<Facts> out) {
  const Facts& data = op[0];
  const Facts& weights = op[1];
  out[0].dtype = data.dtype;
  if (!weights.shape) return;
  require_image(weights);
  if (!data.shape) {
    out[0].shape = Shape(weights.rank(), Dim::unknown());
    (*out[0].shape)[op.node.is_internal() ? weights.rank() - 1 : 1] = weights.dim(0);
    return;
  }
  const int64_t groups = op.node.attributes.integer("group", 1);
  if (data.rank() != weights.rank() || groups < 1 ||
      data.dim(channel_axis(op.node)).differs_from(weights.dim(1) * groups) ||
      (weights.dim(0).is_constant() && weights.dim(0).value() % groups != 0)) {
    fail("weights {} in {} groups do not fit {}", weights.to_string(), groups, data.to_string());
  }
  const bool has_bias = op.has(2) && op[2].shape;
  if (has_bias && (op[2].rank() != 1 || op[2].dim(0).differs_from(weights.dim(0)))) {
    fail("bias {} does not fit weights {}", op[2].to_string(), weights.to_string());
  }
  out[0].shape = output_shape(op, weights.dim(0));
}

void transposed_conv(const OpView& op, std::span<Facts> out) {
  const Facts& data = op[0];
  const Facts& weights = op[1];
  out[0].dtype = data.dtype;
  if (!data.shape || !weights.shape) return;
  require_image(weights);
  const int64_t groups = op.node.attributes.integer("group", 1);
  if (data.rank() != weights.rank() || groups < 1 || data.dim(1).differs_from(weights.dim(0)) ||
      (weights.dim(0).is_constant() && weights.dim(0).value() % groups != 0)) {
    fail("weights {} in {} groups do not fit {}", weights.to_string(), groups, data.to_string());
  }
  const Dim channels = weights.dim(1) * groups;
  if (op.has(2) && op[2].shape && (op[2].rank() != 1 || op[2].dim(0).differs_from(channels)))
    fail("bias {} does not fit weights {}", op[2].to_string(), weights.to_string());
  out[0].shape = output_shape(op, channels);
}

void pool(const OpView& op, std::span<Facts> out) {
  out[0].dtype = op[0].dtype;
  if (op[0].shape) {
    require_image(op[0]);
    out[0].shape = output_shape(op, op[0].dim(channel_axis(op.node)));
  }
  if (out.size() > 1) out[1] = {{DType::Int64, out[0].shape}};
}

void unpool(const OpView& op, std::span<Facts> out) {
  if (op.has(2))
    out[0] = {{op[0].dtype, op.dims("", 2)}};
  else
    pool(op, out);
}

void global_pool(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[0].dtype, op[0].shape}};
  for (int axis = 2; axis < op[0].rank(); ++axis) (*out[0].shape)[axis] = 1;
}

Dim conv_flops(const OpView& op, const Facts& output) {
  return product(*output.shape) * product(std::span(*op[1].shape).subspan(1)) * 2;
}

template <size_t slot>
void gradient_of(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[slot].dtype, op[slot].shape}};
}

Dim conv_gradient_flops(const OpView& op, const Facts&) { return conv_flops(op, op[2]); }

Dim transposed_conv_flops(const OpView& op, const Facts&) {
  if (!op[0].shape || op[1].rank() < 1) return Dim::unknown();
  return product(*op[0].shape) * product(std::span(*op[1].shape).subspan(1)) * 2;
}

}  // namespace

std::vector<WindowAxis> window_axes(const OpView& op) {
  const auto kernel = kernel_sizes(op);
  if (!kernel || !op[0].shape) return {};
  const size_t count = kernel->size();
  if (std::cmp_not_equal(count + 2, op[0].rank()) ||
      std::ranges::any_of(*kernel, [](int64_t k) { return k < 1 || k > kMaxExtent; })) {
    fail("a kernel of [{}] does not fit {}", join(*kernel), op[0].to_string());
  }
  const Ints strides = per_axis(op.node, "strides", count, 1);
  const Ints dilations = per_axis(op.node, "dilations", count, 1);
  const Ints pads = per_axis(op.node, "pads", 2 * count, 0);
  const std::string mode = op.node.attributes.string("auto_pad", "NOTSET");
  const bool is_same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
  const bool is_explicit = mode == "NOTSET" || mode.empty();
  if (!is_same && !is_explicit && mode != "VALID") fail("auto_pad '{}' is not known", mode);
  const bool round_up = op.node.attributes.integer("ceil_mode", 0) != 0;
  std::vector<WindowAxis> axes(count);
  for (size_t i = 0; i < count; ++i) {
    WindowAxis& axis = axes[i];
    axis.kernel = (*kernel)[i];
    axis.stride = strides[i];
    axis.dilation = dilations[i];
    axis.input = (*op[0].shape)[i + (op.node.is_internal() ? 1 : 2)];
    if (is_explicit) {
      axis.pad_before = pads[i];
      axis.pad_after = pads[i + count];
    }
    if (op.node.is("ConvTranspose") || op.node.is("MaxUnpool") || op.node.is(kOverlapAdd)) {
      std::optional<Dim> wanted = wanted_size(op.node, i, count);
      if (!wanted && is_same) wanted = axis.input * axis.stride;
      spread(axis, per_axis(op.node, "output_padding", count, 0)[i], wanted, mode == "SAME_UPPER");
    } else if (is_same) {
      pad_to_same_size(axis, mode == "SAME_UPPER");
    } else {
      slide(axis, round_up);
    }
    require_windows(op.node, axis);
  }
  return axes;
}

std::vector<OpInfo> window_ops() {
  return {
      {.type = "Conv", .infer = conv, .flops = conv_flops},
      {.type = kChannelsLastConv, .infer = conv, .flops = conv_flops},
      {.type = "ConvTranspose", .infer = transposed_conv, .flops = transposed_conv_flops},
      {"MaxPool", pool},
      {"AveragePool", pool},
      {"LpPool", pool},
      {"MaxUnpool", unpool, Trait::None, slots(2)},
      {kChannelsLastMaxPool, pool},
      {kChannelsLastAveragePool, pool},
      {.type = kConvDataGradient, .infer = gradient_of<0>, .flops = conv_gradient_flops},
      {.type = kConvWeightGradient, .infer = gradient_of<1>, .flops = conv_gradient_flops},
      {kMaxPoolGradient, gradient_of<0>},
      {kAveragePoolGradient, gradient_of<0>},
      {"GlobalAveragePool", global_pool},
      {"GlobalMaxPool", global_pool},
      {"GlobalLpPool", global_pool},
  };
}

}  // namespace skewline
