#include <algorithm>

#include "backends/cpu/conv/planned_conv.h"
#include "backends/cpu/matmul/packed_matrix.h"

namespace skewline::cpu {
namespace {

/// Each pixel's window is copied into a row, and the rows are multiplied with the weights. Where there are
/// many, each task unfolds its own, which then stay in its cache.
struct UnfoldedConv : PlannedConv {
  static constexpr int64_t kBlockFloats = 32768;

  void operator()(const Frame& frame) const {
    const PackedMatrix weights(frame.weights()[0]);
    const int64_t depth = weights.depth();
    const int64_t pixels = window.output_rows() * window.width().output;
    const auto* image = frame.read<float>(source);
    if (pixels <= weights.columns()) {
      auto* rows = frame.device().shared_scratch<float>(pixels * depth);
      frame.pool().run_ranges(pixels, rows_per_task(depth), [&](int64_t begin, int64_t end, int) {
        unfold(image, begin, end, rows + begin * depth);
      });
      weights.multiply(frame, {rows, depth}, pixels, epilogue, frame.write<float>(result));
      return;
    }
    const int64_t block = kTileRows * std::clamp<int64_t>(kBlockFloats / depth / kTileRows, 4, 16);
    frame.pool().run(divide_up(pixels, block), [&](int64_t task, int worker) {
      const int64_t count = std::min(block, pixels - task * block);
      auto* rows = frame.device().scratch<float>(worker, count * depth);
      unfold(image, task * block, task * block + count, rows);
      weights.multiply_rows(frame, rows, task * block, count, epilogue,
                            frame.write<float>(result) + task * block * epilogue.pitch(weights.columns()),
                            worker);
    });
  }

  void unfold(const float* image, int64_t begin, int64_t end, float* rows) const {
    const Window::Axis& width = window.width();
    const int64_t channels = window.input_channels;
    const int64_t depth = window.taps() * channels;
    const int64_t run = width.kernel * channels;
    for (int64_t pixel = begin; pixel < end;) {
      const int64_t first = pixel % width.output;
      const int64_t count = std::min(width.output - first, end - pixel);
      float* line = rows + (pixel - begin) * depth;
      int64_t source_rows = 0;
      window.for_each_source_row(pixel / width.output, [&](int64_t, int64_t) { ++source_rows; });
      if (source_rows * run < depth) std::fill_n(line, count * depth, 0.0F);
      window.for_each_source_row(pixel / width.output, [&](int64_t from, int64_t first_tap) {
        const float* source_row = image + from * width.input * channels;
        for (int64_t x = first; x < first + count; ++x) {
          float* to = line + (x - first) * depth + first_tap * channels;
          const int64_t left = width.source(x, 0);
          if (width.dilation == 1 && left >= 0 && left + width.kernel <= width.input) {
            std::copy_n(source_row + left * channels, run, to);
            continue;
          }
          for (int64_t tap = 0; tap < width.kernel; ++tap, to += channels) {
            const int64_t at = width.source(x, tap);
            at >= 0 && at < width.input ? std::copy_n(source_row + at * channels, channels, to)
                                        : std::fill_n(to, channels, 0.0F);
          }
        }
      });
      pixel += count;
    }
  }
};

}  // namespace

Thunk plan_unfolded_conv(const ConvForm& form, const Shapes& shapes) { return UnfoldedConv{{form, shapes}}; }

}  // namespace skewline::cpu
