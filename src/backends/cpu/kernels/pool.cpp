#include <cmath>

#include "backends/cpu/conv/window.h"
#include "backends/cpu/vector/rows.h"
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
    frame.pool().run_ranges(
        window.output_rows(), rows_per_task(row_work), [&](int64_t begin, int64_t end, int worker) {
          std::vector<const float*> rows;
          std::vector<const float*> pixels;
          float* line = is_separable() ? frame.device().scratch<float>(worker, input_row_floats()) : nullptr;
          for (int64_t row = begin; row < end; ++row) pool_row(frame, row, line, rows, pixels);
        });
  }

  int64_t input_row_floats() const { return window.width().input * window.input_channels; }

  /// Whether it is less work to combine the rows of the windows first, and then their columns.
  bool is_separable() const {
    const Window::Axis& width = window.width();
    const auto rows = static_cast<double>(window.axes[0].kernel * window.axes[1].kernel);
    return (rows + 1) * static_cast<double>(width.input) <
           (rows - 1) * static_cast<double>(width.kernel) * static_cast<double>(width.output);
  }

  /// Calls visit(offset in the result, what an average is divided by), with `pixels` those of the window. The
  /// visitor says how many windows it has done, and may do as many as its third argument, which lie side by
  /// side. With a `line`, the rows are first combined into that.
  template <class Visit>
  void for_each_window(const Frame& frame, int64_t row, float* line, std::vector<const float*>& rows,
                       std::vector<const float*>& pixels, Visit visit) const {
    const auto& [depth, height, width] = window.axes;
    const int64_t channels = window.input_channels;
    rows.clear();
    window.for_each_source_row(row, [&](int64_t from, int64_t) {
      rows.push_back(frame.read<float>(source) + from * input_row_floats());
    });
    const int64_t rows_inside = std::ssize(rows);
    if (line && rows_inside > 1) {
      combine_rows(combine, rows.data(), rows.size(), input_row_floats(), 1, line);
      rows.assign(1, line);
    }
    const int64_t padded_rows =
        padded_taps(depth, row / height.output % depth.output) * padded_taps(height, row % height.output);
    for (int64_t x = 0; x < width.output;) {
      pixels.clear();
      const auto [first, end] = width.taps_inside(x);
      for (const float* from : rows) {
        for (int64_t tap = first; tap < end; ++tap) pixels.push_back(from + width.source(x, tap) * channels);
      }
      for (const int64_t run_end = width.end_of_run(x); x < run_end;) {
        const auto divisor = static_cast<float>(counts_padding ? padded_rows * padded_taps(width, x)
                                                               : rows_inside * (end - first));
        const int64_t done =
            visit((row * width.output + x) * channels, divisor, width.stride == 1 ? run_end - x : 1);
        for (const float*& pixel : pixels) pixel += done * width.stride * channels;
        x += done;
      }
    }
  }

  void pool_row(const Frame& frame, int64_t row, float* line, std::vector<const float*>& rows,
                std::vector<const float*>& pixels) const {
    for_each_window(frame, row, line, rows, pixels, [&](int64_t offset, float divisor, int64_t windows) {
      float* out = frame.write<float>(result) + offset;
      const int64_t count = windows * window.input_channels;
      if (pixels.empty())
        std::fill_n(out, count, combine == Combine::Max ? -INFINITY : 0);
      else
        combine_rows(combine, pixels.data(), pixels.size(), count, combine == Combine::Sum ? 1 / divisor : 1,
                     out);
      return windows;
    });
  }

  /// Hands the gradient of each window of one image to its pixels: of a maximum, to the first that equals it.
  void spread(const Frame& frame, Slot gradient, int64_t image) const {
    const int64_t channels = window.input_channels;
    const int64_t image_size = window.axes[0].input * window.axes[1].input * window.width().input * channels;
    std::fill_n(frame.write<float>(result) + image * image_size, image_size, 0.0F);
    std::vector<const float*> rows;
    std::vector<const float*> pixels;
    std::vector<float> largest(channels);
    std::vector<float> unclaimed(channels);
    const auto* data = frame.read<float>(source);
    const auto hand_out = [&](int64_t offset, float divisor, int64_t) {
      std::copy_n(frame.read<float>(gradient) + offset, channels, unclaimed.data());
      if (combine == Combine::Max && !pixels.empty())
        combine_rows(combine, pixels.data(), pixels.size(), channels, 1, largest.data());
      for (const float* pixel : pixels) {
        float* out = frame.write<float>(result) + (pixel - data);
        for (int64_t c = 0; c < channels && combine == Combine::Sum; ++c) out[c] += unclaimed[c] / divisor;
        for (int64_t c = 0; c < channels && combine == Combine::Max; ++c) {
          const float claimed = unclaimed[c] * static_cast<float>(pixel[c] == largest[c]);
          out[c] += claimed;
          unclaimed[c] -= claimed;
        }
      }
      return 1;
    };
    const int64_t image_rows = window.output_rows() / window.batch;
    for (int64_t row = 0; row < image_rows; ++row)
      for_each_window(frame, image * image_rows + row, nullptr, rows, pixels, hand_out);
  }
};

Thunk plan_pool(const Node& node, const Shapes& shapes) {
  const bool is_max = node.is(kChannelsLastMaxPool) || node.is(kMaxPoolGradient);
  const Pool pool{Window(node, shapes), is_max ? Combine::Max : Combine::Sum,
                  node.attributes.integer("count_include_pad", 0) != 0, shapes.slot(node.input(0)),
                  shapes.slot(node.output())};
  if (!node.input(1)) return pool;
  return [pool, gradient = shapes.slot(node.input(1))](const Frame& frame) {
    frame.pool().run(pool.window.batch, [&](int64_t image, int) { pool.spread(frame, gradient, image); });
  };
}

}  // namespace

std::vector<KernelInfo> pool_kernels() {
  return {{{kChannelsLastMaxPool, kChannelsLastAveragePool, kMaxPoolGradient, kAveragePoolGradient},
           has_only_float32,
           load_nothing<plan_pool>}};
}

}  // namespace skewline::cpu
