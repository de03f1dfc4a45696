#include <cmath>

#include "backends/cpu/vector/rows.h"
#include "backends/cpu/window.h"
#include "ops/windows.h"

namespace skewline::cpu {
namespace {

/// How many taps of a window lie in the input or its padding. With `ceil_mode`, the last may hang over both.
int64_t padded_taps(const Window::Axis& axis, int64_t position) {
  const auto [first, end] = axis.taps_within(position, -axis.pad_before, axis.input + axis.pad_after);
  return end - first;
}

struct Pool {
  Window window;
  Combine combine;
  bool counts_padding;
  Slot source;
  Slot result;

  void operator()(const Frame& frame) const {
    const int64_t row_work =
        window.width().output * window.input_channels * std::min<int64_t>(window.taps(), 64);
    frame.pool().run_ranges(window.output_rows(), rows_per_task(row_work),
                            [&](int64_t begin, int64_t end, int) {
                              std::vector<const float*> rows;
                              std::vector<const float*> pixels;
                              for (int64_t row = begin; row < end; ++row) pool_row(frame, row, rows, pixels);
                            });
  }

  void pool_row(const Frame& frame, int64_t row, std::vector<const float*>& rows,
                std::vector<const float*>& pixels) const {
    const auto& [depth, height, width] = window.axes;
    const int64_t channels = window.input_channels;
    rows.clear();
    window.for_each_source_row(row, [&](int64_t from, int64_t) {
      rows.push_back(frame.read<float>(source) + from * width.input * channels);
    });
    const int64_t padded_rows =
        padded_taps(depth, row / height.output % depth.output) * padded_taps(height, row % height.output);
    for (int64_t x = 0; x < width.output; ++x) {
      pixels.clear();
      const auto [first, end] = width.taps_inside(x);
      for (const float* from : rows) {
        for (int64_t tap = first; tap < end; ++tap) pixels.push_back(from + width.source(x, tap) * channels);
      }
      float* out = frame.write<float>(result) + (row * width.output + x) * channels;
      const int64_t divisor = counts_padding ? padded_rows * padded_taps(width, x) : std::ssize(pixels);
      if (pixels.empty())
        std::fill_n(out, channels, combine == Combine::Max ? -INFINITY : 0);
      else
        combine_rows(combine, pixels.data(), pixels.size(), channels,
                     combine == Combine::Sum ? 1 / static_cast<float>(divisor) : 1, out);
    }
  }
};

Step plan_pool(const Node& node, const Shapes& shapes) {
  return Pool{Window(node, shapes), node.is(kChannelsLastMaxPool) ? Combine::Max : Combine::Sum,
              node.attributes.integer("count_include_pad", 0) != 0, shapes.slot(node.input(0)),
              shapes.slot(node.output())};
}

}  // namespace

std::vector<KernelInfo> pool_kernels() {
  return {{{kChannelsLastMaxPool, kChannelsLastAveragePool}, has_only_float32, load_nothing<plan_pool>}};
}

}  // namespace skewline::cpu
