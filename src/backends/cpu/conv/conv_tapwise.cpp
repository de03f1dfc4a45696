#include <algorithm>

#include "backends/cpu/conv/planned_conv.h"
#include "backends/cpu/matmul/packed_matrix.h"

namespace skewline::cpu {
namespace {

/// Each tap is a product of its own, of only those pixels for which it reads no padding.
struct TapwiseConv : PlannedConv {
  void operator()(const Frame& frame) const {
    const PackedMatrix weights(frame.weights()[0]);
    weights.for_each_block(
        frame.pool(), window.output_rows() * window.width().output,
        [&](const PackedMatrix::Block& block, int worker) { convolve(frame, weights, block, worker); });
  }

  void convolve(const Frame& frame, const PackedMatrix& weights, const PackedMatrix::Block& block,
                int worker) const {
    const int64_t channels = window.input_channels;
    const int64_t columns = block.columns;
    auto* sums = frame.device().scratch<float>(worker, block.rows * (2 * columns + channels));
    float* products = sums + block.rows * columns;
    float* gathered = products + block.rows * columns;
    std::fill_n(sums, block.rows * columns, 0.0F);
    std::vector<float*> targets;
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      targets.clear();
      for_each_reader(tap, block.row, block.row + block.rows, [&](int64_t pixel, int64_t read) {
        std::copy_n(frame.read<float>(source) + read * channels, channels,
                    gathered + targets.size() * channels);
        targets.push_back(sums + (pixel - block.row) * columns);
      });
      if (targets.empty()) continue;
      weights.multiply_slice(gathered, tap * channels, channels,
                             {0, std::ssize(targets), block.column, columns}, products);
      for (const float* terms = products; float* target : targets) {
        std::transform(target, target + columns, terms, target, std::plus());
        terms += columns;
      }
    }

    const int64_t offset = block.row * weights.columns() + block.column;
    const int64_t pitch = epilogue.pitch(weights.columns());
    const Finish finish = epilogue.finish(frame, offset, block.column);
    float* out = frame.write<float>(result) + block.row * pitch + block.column;
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t column = 0; column < columns; ++column)
        out[row * pitch + column] = finish.of(sums[row * columns + column], row * pitch, column);
    }
    epilogue.complete(frame, offset, block.rows, columns, weights.columns(), out);
  }

  /// Calls visit(result's pixel, input's pixel) for the pixels in [begin, end) whose `tap` is inside the
  /// input.
  template <class Visit>
  void for_each_reader(int64_t tap, int64_t begin, int64_t end, Visit visit) const {
    const Window::Axis& width = window.width();
    for (int64_t row = begin / width.output; row * width.output < end; ++row) {
      window.for_each_source_row(row, [&](int64_t from, int64_t first_tap) {
        if (tap < first_tap || tap >= first_tap + width.kernel) return;
        const int64_t first = row * width.output;
        for (int64_t pixel = std::max(begin, first); pixel < std::min(end, first + width.output); ++pixel) {
          const int64_t x = width.source(pixel - first, tap - first_tap);
          if (x >= 0 && x < width.input) visit(pixel, from * width.input + x);
        }
      });
    }
  }
};

}  // namespace

bool suits_tapwise_conv(const Window& window) {
  // With fewer channels, adding up the products would cost what is saved.
  constexpr int64_t kLeastChannels = 64;
  constexpr double kMostInside = 0.75;
  if (window.input_channels < kLeastChannels) return false;
  double share = 1;
  for (const Window::Axis& axis : window.axes) {
    int64_t inside = 0;
    for (int64_t position = 0, end = 0; position < axis.output; position = end) {
      const auto [first, last] = axis.taps_inside(position);
      end = axis.end_of_run(position);
      inside += (last - first) * (end - position);
    }
    share *= static_cast<double>(inside) / static_cast<double>(axis.output * axis.kernel);
  }
  return share <= kMostInside;
}

Thunk plan_tapwise_conv(const ConvForm& form, const Shapes& shapes) { return TapwiseConv{{form, shapes}}; }

}  // namespace skewline::cpu
