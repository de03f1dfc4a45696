#include <cmath>

#include "backends/cpu/conv_form.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/shared_packing.h"
#include "backends/cpu/vector/gemm.h"
#include "backends/cpu/vector/winograd.h"
#include "backends/cpu/window.h"

namespace skewline::cpu {
namespace {

/// With fewer channels the transforms cost what the products save. With more, maps are small, and the
/// weights, which grow by 16/9, take longer to read than to use.
constexpr int64_t kLeastChannels = 16;
constexpr int64_t kMostChannelPairs = 256 * 256;
/// A block of patches, before and after its products, stays in the second-level cache.
constexpr int64_t kBlockPatches = 5 * kTileRows;

struct Weights {
  Tensor plain;
  int64_t inputs;
  int64_t outputs;
  int64_t floats_per_point;
  Buffer panels{};
  std::vector<float> zero_pixel{};
};

/// Along each axis, (a, b, c) becomes (a, (a + b + c) / 2, (a - b + c) / 2, c).
std::array<float, 4> spread(float a, float b, float c) { return {a, (a + b + c) / 2, (a - b + c) / 2, c}; }

/// Null if a weight is not finite.
std::shared_ptr<const Weights> transform_weights(const Tensor& plain, ThreadPool& pool) {
  const Tensor source = TensorStorage::transient(plain);
  const std::span<const float> taps = source.data<float>();
  if (!std::ranges::all_of(taps, [](float tap) { return std::isfinite(8 * tap); })) return nullptr;
  const int64_t inputs = plain.shape()[1];
  const int64_t outputs = plain.shape()[0];
  const int64_t width = panel_width();
  const auto weights = std::make_shared<Weights>(plain, inputs, outputs, inputs * round_up(outputs, width));
  weights->panels = Buffer(kWinogradPoints * weights->floats_per_point * sizeof(float));
  weights->zero_pixel.resize(inputs);
  pool.run(divide_up(outputs, width), [&](int64_t panel, int) {
    const int64_t first = panel * width;
    const int64_t pairs = std::min(width, outputs - first) * inputs;
    // One longer, so that the points of a pair do not share a cache set.
    const int64_t stride = pairs + kCacheLine / sizeof(float);
    std::vector<float> points(kWinogradPoints * stride);
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const float* g = &taps[(first * inputs + pair) * 9];
      const std::array columns{spread(g[0], g[3], g[6]), spread(g[1], g[4], g[7]), spread(g[2], g[5], g[8])};
      for (int row = 0; row < 4; ++row) {
        const std::array<float, 4> line = spread(columns[0][row], columns[1][row], columns[2][row]);
        for (int column = 0; column < 4; ++column) points[(4 * row + column) * stride + pair] = line[column];
      }
    }
    for (int point = 0; point < kWinogradPoints; ++point) {
      pack_panels(
          {reinterpret_cast<const std::byte*>(&points[point * stride]), inputs, pairs / inputs, 1, inputs},
          weights->panels.as<float>() + point * weights->floats_per_point + first * inputs);
    }
  });
  TensorStorage::release_pages(source);
  return weights;
}

struct WinogradConv {
  Window window;
  Epilogue epilogue;
  Slot source;
  Slot result;

  struct Patch {
    std::array<const float*, kWinogradPoints> pixels;
    /// Of its results. Negative past the edge.
    std::array<int64_t, 4> offsets;
    bool is_finite;
  };

  int64_t patches_across() const { return divide_up<int64_t>(window.axes[2].output, 2); }
  int64_t patches_down() const { return divide_up<int64_t>(window.axes[1].output, 2); }

  void operator()(const Frame& frame) const {
    const int64_t patches = window.batch * patches_down() * patches_across();
    const int64_t block =
        divide_up(patches, round_up<int64_t>(divide_up(patches, kBlockPatches), frame.pool().size()));
    frame.pool().run(divide_up(patches, block), [&](int64_t task, int worker) {
      convolve(frame, task * block, std::min(block, patches - task * block), worker);
    });
  }

  void locate(const Weights* weights, const float* images, int64_t index, Patch& patch) const {
    const auto& [unused, height, width] = window.axes;
    const int64_t left = index % patches_across() * 2;
    const int64_t top = index / patches_across() % patches_down() * 2;
    const int64_t image = index / patches_across() / patches_down();
    for (int point = 0; point < kWinogradPoints; ++point) {
      const int64_t y = height.source(top, point / 4);
      const int64_t x = width.source(left, point % 4);
      const bool is_inside = y >= 0 && y < height.input && x >= 0 && x < width.input;
      patch.pixels[point] = is_inside
                                ? images + ((image * height.input + y) * width.input + x) * weights->inputs
                                : weights->zero_pixel.data();
    }
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t y = top + corner / 2;
      const int64_t x = left + corner % 2;
      patch.offsets[corner] = y < height.output && x < width.output
                                  ? ((image * height.output + y) * width.output + x) * weights->outputs
                                  : -1;
    }
  }

  void convolve(const Frame& frame, int64_t first, int64_t count, int worker) const {
    const Weights* weights = &frame.weights<Weights>();
    const int64_t inputs = weights->inputs;
    const int64_t outputs = weights->outputs;
    // An odd number of cache lines, so that the points of a patch do not share a cache set.
    const auto padded = [&](int64_t channels) { return round_up<int64_t>(count * channels, 32) + 16; };
    auto* before =
        frame.device().scratch<float>(worker, kWinogradPoints * (padded(inputs) + padded(outputs)));
    float* after = before + kWinogradPoints * padded(inputs);
    std::array<Patch, kBlockPatches> patches;
    for (int64_t i = 0; i < count; ++i) {
      locate(weights, frame.read<float>(source), first + i, patches[i]);
      patches[i].is_finite = winograd_input(patches[i].pixels, inputs, before + i * inputs, padded(inputs));
    }
    for (int point = 0; point < kWinogradPoints; ++point) {
      gemm({before + point * padded(inputs), inputs,
            weights->panels.as<float>() + point * weights->floats_per_point, after + point * padded(outputs),
            outputs, count, outputs, inputs});
    }
    const Finish finish = epilogue.finish(frame, 0, 0);
    for (int64_t i = 0; i < count; ++i) {
      if (patches[i].is_finite)
        winograd_output(after + i * outputs, padded(outputs), outputs, patches[i].offsets, finish,
                        frame.write<float>(result));
      else
        convolve_directly(weights, patches[i], finish, frame.write<float>(result));
      for (const int64_t offset : patches[i].offsets) {
        if (offset >= 0) epilogue.complete(frame, offset, 1, outputs, outputs, frame.write<float>(result));
      }
    }
  }

  /// The transforms would turn an infinity into NaN, and spread NaN to results that never read it.
  static void convolve_directly(const Weights* weights, const Patch& patch, const Finish& finish,
                                float* out) {
    const std::span<const float> taps = weights->plain.data<float>();
    for (int corner = 0; corner < 4; ++corner) {
      for (int64_t channel = 0; patch.offsets[corner] >= 0 && channel < weights->outputs; ++channel) {
        const int64_t at = patch.offsets[corner] + channel;
        float sum = (finish.bias ? finish.bias[channel] : 0) + (finish.residual ? finish.residual[at] : 0);
        for (int tap = 0; tap < 9 && !std::isnan(sum); ++tap) {
          const float* pixel = patch.pixels[(corner / 2 + tap / 3) * 4 + corner % 2 + tap % 3];
          for (int64_t input = 0; input < weights->inputs; ++input)
            sum += pixel[input] * taps[(channel * weights->inputs + input) * 9 + tap];
        }
        out[at] = std::min(std::max(sum, finish.low), finish.high);
      }
    }
  }
};

}  // namespace

Kernel load_winograd_conv(const ConvForm& form, ThreadPool& pool) {
  const Sizes& sizes = form.weights()->tensor.shape();
  const auto is_unit = [&](const char* name) {
    return form.conv->attributes.integers(name, {1, 1}) == Ints{1, 1};
  };
  const bool is_plain_3x3 = sizes.size() == 4 && sizes[2] == 3 && sizes[3] == 3 && form.groups() == 1 &&
                            is_unit("strides") && is_unit("dilations");
  if (!is_plain_3x3 || std::min(sizes[0], sizes[1]) < kLeastChannels ||
      sizes[0] * sizes[1] > kMostChannelPairs)
    return {};
  const std::shared_ptr<const Weights> weights = shared_packing<Weights>(
      form.weights()->tensor, "winograd", [&] { return transform_weights(form.weights()->tensor, pool); });
  if (!weights) return {};
  const auto plan = [form](const Shapes& shapes) -> Step {
    return WinogradConv{Window(*form.conv, shapes),
                        Epilogue(form.epilogue, form.conv->output(), form.bias(), shapes),
                        shapes.slot(form.data()), shapes.slot(form.result)};
  };
  return {plan, weights};
}

}  // namespace skewline::cpu
