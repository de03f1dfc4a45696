#include "backends/cpu/quantized/quantized_pools.h"

#include "backends/cpu/conv/window.h"
#include "backends/cpu/quantized/grid.h"
#include "backends/cpu/vector/integer/integer_tiles.h"
#include "ops/quantized.h"

namespace skewline::cpu {
namespace {

using Pixels = std::span<const uint8_t* const>;

/// With `ceil_mode`, the last window may hang over both the input and its padding.
int64_t padded_taps(const Window::Axis& axis, int64_t position) {
  const auto [first, end] = axis.taps_within(position, -axis.pad_before, axis.input + axis.pad_after);
  return end - first;
}

struct QuantizedPool {
  Window window;
  bool is_max;
  bool counts_padding;
  std::optional<Grid> source_grid;
  std::optional<Grid> result_grid;
  Slot source;
  Slot result;

  void operator()(const Frame& frame) const {
    const auto* image = frame.read<uint8_t>(source);
    const int64_t row_work = window.width().output * window.input_channels;
    frame.pool().run_ranges(window.output_rows(), rows_per_task(row_work),
                            [&](int64_t begin, int64_t end, int) {
                              std::vector<const uint8_t*> rows;
                              std::vector<const uint8_t*> pixels;
                              for (int64_t row = begin; row < end; ++row) {
                                rows.clear();
                                window.for_each_source_row(row, [&](int64_t from, int64_t) {
                                  rows.push_back(image + from * window.width().input * window.input_channels);
                                });
                                pool_row(frame, row, rows, pixels);
                              }
                            });
  }

  void pool_row(const Frame& frame, int64_t row, Pixels rows, std::vector<const uint8_t*>& pixels) const {
    const auto& [depth, height, width] = window.axes;
    const int64_t channels = window.input_channels;
    const int64_t padded_rows =
        padded_taps(depth, row / height.output % depth.output) * padded_taps(height, row % height.output);
    for (int64_t x = 0; x < width.output; ++x) {
      const auto [first, end] = width.taps_inside(x);
      pixels.resize(rows.size() * (end - first));
      auto next = pixels.begin();
      for (const uint8_t* from : rows) {
        for (int64_t tap = first; tap < end; ++tap) *next++ = from + width.source(x, tap) * channels;
      }
      const int64_t offset = (row * width.output + x) * channels;
      if (is_max)
        greatest_codes(pixels, channels, frame.write<uint8_t>(result) + offset);
      else
        average(frame, pixels, counts_padding ? padded_rows * padded_taps(width, x) : std::ssize(pixels),
                offset);
    }
  }

  void average(const Frame& frame, Pixels pixels, int64_t divisor, int64_t offset) const {
    static constexpr std::array<float, kStripColumns> kNoOffsets{};
    const Grid grid = source_grid.value();
    std::array<int32_t, kStripColumns> sums;
    std::array<float, kStripColumns> factors;
    factors.fill(grid.scale / (result_grid ? result_grid->scale : 1) / static_cast<float>(divisor));
    for (int64_t column = 0; column < window.input_channels; column += kStripColumns) {
      const SumStrip strip{
          sums.data(),       1, std::min(kStripColumns, window.input_channels - column), factors.data(),
          kNoOffsets.data(), 0};
      sum_codes(pixels, column, strip.columns, grid.range.zero, sums.data());
      if (result_grid)
        store_codes(strip, result_grid->range, frame.write<uint8_t>(result) + offset + column);
      else
        store_reals(strip, {}, frame.write<float>(result) + offset + column);
    }
  }
};

/// The sums of some channels over all pixels, in pieces that cannot overflow.
std::array<int64_t, kStripColumns> sum_pixels(const uint8_t* first, int64_t pixels, int64_t stride,
                                              int64_t count, int32_t zero) {
  std::array<int64_t, kStripColumns> totals{};
  std::array<int32_t, kStripColumns> sums;
  std::array<const uint8_t*, 128> starts;
  for (int64_t done = 0; done < pixels; done += std::ssize(starts)) {
    const int64_t piece = std::min(std::ssize(starts), pixels - done);
    for (int64_t index = 0; index < piece; ++index) starts[index] = first + (done + index) * stride;
    sum_codes(std::span(starts).first(piece), 0, count, zero, sums.data());
    for (int64_t column = 0; column < count; ++column) totals[column] += sums[column];
  }
  return totals;
}

}  // namespace

Thunk plan_quantized_pool(const Node& node, const Shapes& shapes) {
  return QuantizedPool{Window(node, shapes),
                       node.is(kQuantizedMaxPool),
                       node.attributes.integer("count_include_pad", 0) != 0,
                       Grid::read(node.attributes, "x_"),
                       Grid::read(node.attributes, "y_"),
                       shapes.slot(node.input(0)),
                       shapes.slot(node.output())};
}

Thunk plan_quantized_mean(const Node& node, const Shapes& shapes) {
  const Sizes sizes = shapes.sizes(node.input(0));
  return [images = sizes.front(), pixels = volume(sizes, 1, sizes.size() - 1), channels = sizes.back(),
          grid = Grid::read(node.attributes, "x_").value(), source = shapes.slot(node.input(0)),
          result = shapes.slot(node.output())](const Frame& frame) {
    const auto* codes = frame.read<uint8_t>(source);
    const int64_t strips = divide_up(channels, kStripColumns);
    frame.pool().run_ranges(
        images * strips, rows_per_task(pixels * kStripColumns), [&](int64_t begin, int64_t end, int) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t column = task % strips * kStripColumns;
            const int64_t count = std::min(kStripColumns, channels - column);
            const auto totals = sum_pixels(codes + task / strips * pixels * channels + column, pixels,
                                           channels, count, grid.range.zero);
            float* out = frame.write<float>(result) + task / strips * channels + column;
            for (int64_t index = 0; index < count; ++index)
              out[index] = static_cast<float>(totals[index]) / static_cast<float>(pixels) * grid.scale;
          }
        });
  };
}

}  // namespace skewline::cpu
