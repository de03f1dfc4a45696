#include "ops/windows.h"

#include "autodiff/gradient_rule.h"
#include "base/fail.h"
#include "ops/axes.h"
#include "ops/gradients/training_ops.h"

namespace skewline::train {
namespace {

/// How a window slides, by spatial axis.
struct Geometry {
  explicit Geometry(const OpView& op) {
    for (const WindowAxis& axis : window_axes(op)) {
      if (!axis.pad_before.is_constant() || !axis.pad_after.is_constant())
        fail("its auto_pad needs fixed spatial sizes; give them with optimize --input-shape");
      kernel.push_back(axis.kernel);
      strides.push_back(axis.stride);
      dilations.push_back(axis.dilation);
      before.push_back(axis.pad_before.value());
      after.push_back(axis.pad_after.value());
    }
    if (kernel.empty()) fail("the size of its kernel is not known");
  }

  int64_t rank() const { return std::ssize(kernel) + 2; }

  /// With `more` at the end of each axis.
  Ints pads(const Ints& more = {}) const {
    Ints both = before;
    for (size_t axis = 0; axis < after.size(); ++axis)
      both.push_back(after[axis] + (more.empty() ? 0 : more[axis]));
    return both;
  }

  /// The most that a last stride can leave over.
  Ints slack() const {
    Ints rest = strides;
    for (int64_t& stride : rest) --stride;
    return rest;
  }

  Ints kernel, strides, dilations, before, after;
};

Term spatial_sizes(Term image) { return sizes_of(image, 2, image->rank()); }

Term crop(Term image, const Ints& starts, Term sizes) {
  const Term first = image.integers(starts);
  return op("Slice", {image, first, first + sizes, image.integers(axes_between(2, image->rank()))});
}

Term data_gradient(const Geometry& window, int64_t groups, Term data, Term weights, Term dy) {
  const Term padded = op("ConvTranspose", {dy, weights},
                         {{"group", groups},
                          {"strides", window.strides},
                          {"dilations", window.dilations},
                          {"output_padding", window.slack()}});
  padded->shape = Shape(window.rank(), Dim::unknown());
  return crop(padded, window.before, spatial_sizes(data));
}

/// A convolution of the data with the gradient, in which images and channels change places, as do strides and
/// dilations.
Term weight_gradient(const Geometry& window, int64_t groups, Term data, Term weights, Term dy) {
  Ints swapped = axes_between(0, window.rank());
  std::swap(swapped[0], swapped[1]);
  Term by_channel = transpose(data, swapped);
  if (groups > 1) {
    const Term channels = sizes_of(weights, 1, 2);
    const Term images = sizes_of(data, 0, 1);
    const Term grouped =
        reshape(by_channel, concat({data.integers({groups}), channels, images, spatial_sizes(data)}));
    Ints order = swapped;
    order.push_back(window.rank());
    by_channel = reshape(transpose(grouped, order),
                         concat({channels, images * static_cast<double>(groups), spatial_sizes(data)}));
  }
  const Term taps = op("Conv", {by_channel, transpose(dy, swapped)},
                       {{"group", groups},
                        {"strides", window.dilations},
                        {"dilations", window.strides},
                        {"pads", window.pads()}});
  return transpose(crop(taps, Ints(window.kernel.size(), 0), taps.integers(window.kernel)), swapped);
}

/// Our own kernels want channels last. The Transposes cancel against those of the forward pass.
class OnOurKernels {
 public:
  explicit OnOurKernels(const Backward& g) : g_(g), order_(channels_last_order(g.x()->rank())) {}

  bool suits() const {
    constexpr size_t kMostAxes = 5;
    return g_.may_use_our_kernels() && order_.size() <= kMostAxes;
  }

  Term of_weights(std::string_view type) const {
    std::vector<Term> inputs{transpose(g_.x(), order_), transpose(g_.dy(), order_)};
    if (g_.x(1)) inputs.insert(inputs.begin() + 1, g_.x(1));
    return op(type, inputs, g_.attributes());
  }

  Term of_data(std::string_view type) const {
    return transpose(of_weights(type), inverse_permutation(order_));
  }

 private:
  const Backward& g_;
  Ints order_;
};

void give_bias(Backward& g) {
  Ints others = axes_between(1, g.y()->rank());
  others.front() = 0;
  g.give(2, sum(g.dy(), others, false));
}

void conv(Backward& g) {
  give_bias(g);
  if (const OnOurKernels ours(g); ours.suits()) {
    if (g.wants(1)) g.node().attributes.set(kIsTrained, int64_t{1});
    g.give(1, ours.of_weights(kConvWeightGradient));
    return g.give(0, ours.of_data(kConvDataGradient));
  }
  const Geometry window(OpView(g.node()));
  const int64_t groups = g.attributes().integer("group", 1);
  g.give(1, weight_gradient(window, groups, g.x(), g.x(1), g.dy()));
  g.give(0, data_gradient(window, groups, g.x(), g.x(1), g.dy()));
}

// It is the data gradient of a convolution, so that convolution is its own.
void conv_transpose(Backward& g) {
  Attributes sliding = g.attributes();
  if (sliding.find("output_shape") || sliding.string("auto_pad", "NOTSET") != "NOTSET")
    fail("there is no rule for output_shape or auto_pad");
  sliding.erase("output_padding");
  give_bias(g);
  const Term spread = op("Conv", {g.dy(), g.x(1)}, sliding);
  const Geometry window(OpView(*spread->producer()));
  g.give(1, weight_gradient(window, sliding.integer("group", 1), g.dy(), g.x(1), g.x()));
  g.give(0, crop(spread, Ints(window.kernel.size(), 0), spatial_sizes(g.x())));
}

void max_pool(Backward& g) {
  if (const OnOurKernels ours(g); ours.suits()) return g.give(0, ours.of_data(kMaxPoolGradient));
  if (g.attributes().integer("storage_order", 0) != 0) fail("there is no rule for its storage_order");
  const auto flat = [](Term x) { return flatten(x, 0); };
  g.give_sparse(0, [&](Term total) {
    return reshape(op("ScatterElements", {flat(total), flat(g.second_output()), flat(g.dy())},
                      {{"axis", int64_t{1}}, {"reduction", "add"}}),
                   sizes_of(g.x()));
  });
}

// Each channel is convolved with ones, and divided by what the padding makes it. Pooling an image of ones
// tells by how much.
void average_pool(Backward& g) {
  if (const OnOurKernels ours(g); ours.suits()) return g.give(0, ours.of_data(kAveragePoolGradient));
  const Geometry window(OpView(g.node()));
  const Term x = g.x();
  const auto ones = [&](Term sizes) { return filled(concat({x.integers({1, 1}), sizes}), x->dtype, 1); };
  const Term kernel = ones(x.integers(window.kernel));
  const Term image = ones(spatial_sizes(x));
  const Term taps = op(
      "Conv", {image, kernel},
      {{"strides", window.strides}, {"dilations", window.dilations}, {"pads", window.pads(window.slack())}});
  const Term share =
      op("AveragePool", {image}, g.attributes()) /
      op("Max", {crop(taps, Ints(window.kernel.size(), 0), spatial_sizes(g.y())), x.number(1)});
  const Term planes = unsqueeze(count_of(x, {0, 1}), {0});
  const Term each = reshape(g.dy() * share, concat({planes, x.integers({1}), spatial_sizes(g.y())}));
  g.give(0, reshape(data_gradient(window, 1, x, kernel, each), sizes_of(x)));
}

}  // namespace

std::vector<GradientRule> window_gradients() {
  return {
      {{"Conv"}, 3, conv},
      {{"ConvTranspose"}, 3, conv_transpose},
      {{"MaxPool"}, 1, max_pool},
      {{"AveragePool"}, 1, average_pool},
  };
}

}  // namespace skewline::train
