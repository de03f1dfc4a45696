#include "backends/cpu/conv/conv_weight_products.h"

#include "backends/cpu/vector/gemm.h"

namespace skewline::cpu {
namespace {

/// Together they make a block that stays in the second-level cache.
constexpr int64_t kBlockPixels = 192;
constexpr int64_t kBlockColumns = 144;

/// A task takes some input channels of one group, over all pixels of the result.
struct WeightProducts {
  Window window;
  int64_t groups;
  Slot data;
  Slot gradient;
  Slot result;
  int64_t group_inputs = window.input_channels / groups;
  int64_t group_outputs = window.output_channels / groups;
  int64_t block_channels = std::min(group_inputs, divide_up(kBlockColumns, window.taps()));

  void operator()(const Frame& frame) const {
    const int64_t blocks = divide_up(group_inputs, block_channels);
    frame.pool().run(groups * blocks, [&](int64_t task, int worker) {
      const int64_t first = task % blocks * block_channels;
      sum_block(frame, task / blocks, first, std::min(block_channels, group_inputs - first), worker);
    });
  }

  void sum_block(const Frame& frame, int64_t group, int64_t first_channel, int64_t channels,
                 int worker) const {
    const int64_t columns = channels * window.taps();
    const int64_t room = kBlockPixels * round_up(columns, panel_width());
    auto* panels = frame.device().scratch<float>(worker, 2 * room + kBlockPixels * group_outputs);
    float* windows = panels + room;
    float* by_output = windows + room;
    const int64_t stride = group_inputs * window.taps();
    float* sums = frame.write<float>(result) + group * group_outputs * stride + first_channel * window.taps();
    const float* source = frame.read<float>(data) + group * group_inputs + first_channel;
    const int64_t pixels = window.output_rows() * window.width().output;
    for (int64_t start = 0; start < pixels; start += kBlockPixels) {
      const int64_t depth = std::min(kBlockPixels, pixels - start);
      std::fill_n(windows, depth * columns, 0.0F);
      for (int64_t pixel = 0; pixel < depth; ++pixel)
        unfold(source, start + pixel, channels, windows + pixel * columns);
      pack_panels({reinterpret_cast<const std::byte*>(windows), depth, columns, columns, 1}, panels);
      transpose_matrix(frame.read<float>(gradient) + start * window.output_channels + group * group_outputs,
                       window.output_channels, depth, group_outputs, by_output, depth);
      gemm({by_output, depth, panels, sums, stride, group_outputs, columns, depth,
            Finish{nullptr, start == 0 ? nullptr : sums}});
    }
  }

  /// What one pixel of the result read, in the order of the weights. It leaves the padding alone.
  void unfold(const float* source, int64_t pixel, int64_t channels, float* out) const {
    const Window::Axis& width = window.width();
    const int64_t x = pixel % width.output;
    const std::pair<int64_t, int64_t> inside = width.taps_inside(x);
    window.for_each_source_row(pixel / width.output, [&](int64_t row, int64_t first_tap) {
      for (int64_t tap = inside.first; tap < inside.second; ++tap) {
        const float* from = source + (row * width.input + width.source(x, tap)) * window.input_channels;
        for (int64_t channel = 0; channel < channels; ++channel)
          out[channel * window.taps() + first_tap + tap] = from[channel];
      }
    });
  }
};

}  // namespace

Thunk plan_conv_weight_products(const Window& window, int64_t groups, Slot data, Slot gradient, Slot result) {
  return WeightProducts{window, groups, data, gradient, result};
}

}  // namespace skewline::cpu
