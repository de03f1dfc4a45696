#include "backends/cpu/conv/conv_direct.h"

#include <algorithm>

#include "backends/cpu/matmul/half_weights.h"

namespace skewline::cpu {
namespace {

/// Wider gaps between taps would be copied for nothing.
constexpr int64_t kWidestGap = 512;

/// Copies `span` pixels of a row, from the one at `left`, with zeros where the row has none.
void pad(const Window& window, const float* row, int64_t left, int64_t span, float* to) {
  const int64_t channels = window.input_channels;
  const int64_t before = row ? std::clamp<int64_t>(-left, 0, span) : span;
  const int64_t inside = std::clamp<int64_t>(window.width().input - left - before, 0, span - before);
  std::fill_n(to, before * channels, 0.0F);
  if (inside > 0) std::copy_n(row + (left + before) * channels, inside * channels, to + before * channels);
  std::fill(to + (before + inside) * channels, to + span * channels, 0.0F);
}

}  // namespace

void DirectConv::operator()(const Frame& frame) const {
  constexpr int64_t kRowsPerThread = 4;
  constexpr int64_t kLongestPiece = 20 * kTileRows;
  const PackedMatrix weights(frame.weights()[0]);
  const int64_t rows = window.output_rows();
  const int64_t width = window.width().output;
  if (rows < kRowsPerThread * frame.pool().size()) {
    for (int64_t row = 0; row < rows; ++row) {
      weights.for_each_block(frame.pool(), width, [&](const PackedMatrix::Block& block, int worker) {
        convolve(frame, row, block, worker);
      });
    }
    return;
  }
  const int64_t piece = round_up(divide_up(width, divide_up(width, kLongestPiece)), kTileRows);
  frame.pool().run_ranges(
      rows, rows_per_task(width * weights.depth()), [&](int64_t begin, int64_t end, int worker) {
        for (int64_t row = begin; row < end; ++row) {
          for (int64_t x = 0; x < width; x += piece)
            convolve(frame, row, {x, std::min(piece, width - x), 0, weights.columns()}, worker);
        }
      });
}

void DirectConv::convolve(const Frame& frame, int64_t row, PackedMatrix::Block block, int worker) const {
  const Window::Axis& width = window.width();
  const int64_t channels = window.input_channels;
  const int64_t window_rows = window.taps() / width.kernel;
  const int64_t runs_per_row = width.dilation == 1 && groups == 1 ? 1 : width.kernel;
  const int64_t left = width.source(block.row, 0);
  const int64_t span = width.source(block.row + block.rows - 1, width.kernel - 1) + 1 - left;

  const auto* pixels = frame.read<float>(source);
  std::vector<int64_t> starts(window_rows, -1);
  window.for_each_source_row(row, [&](int64_t from, int64_t first_tap) {
    starts[first_tap / width.kernel] = from * width.input * channels;
  });
  const bool is_inside = left >= 0 && left + span <= width.input && std::ranges::min(starts) >= 0;
  float* padded = is_inside ? nullptr : frame.device().scratch<float>(worker, window_rows * span * channels);
  std::vector<int64_t> runs;
  runs.reserve(window_rows * runs_per_row);
  for (int64_t index = 0; index < window_rows; ++index) {
    const int64_t start = is_inside ? starts[index] + left * channels : index * span * channels;
    if (!is_inside)
      pad(window, starts[index] < 0 ? nullptr : pixels + starts[index], left, span, padded + start);
    for (int64_t tap = 0; tap < runs_per_row; ++tap) runs.push_back(start + tap * width.dilation * channels);
  }

  const PackedMatrix weights(frame.weights()[0]);
  block.row += row * width.output;
  const int64_t inputs = channels / groups;
  const int64_t outputs = weights.columns() / groups;
  // Groups of one panel each go in one call.
  const int64_t step = groups > 1 && outputs == panel_width() ? inputs : 0;
  for (const int64_t end = block.column + block.columns; block.column < end; block.column += block.columns) {
    const int64_t group = block.column / outputs;
    block.columns = (step > 0 ? end : std::min(end, (group + 1) * outputs)) - block.column;
    weights.multiply_block(
        frame, {(is_inside ? pixels : padded) + group * inputs, width.stride * channels, runs, step}, block,
        epilogue, frame.write<float>(result) + block.row * epilogue.pitch(weights.columns()) + block.column);
  }
}

bool suits_direct_conv(const Node& conv, const Sizes& filters) {
  const int64_t groups = conv.attributes.integer("group", 1);
  const auto has_wide_gaps = [&](const char* name) {
    return std::ranges::any_of(conv.attributes.integers(name), [](int64_t gap) { return gap > kWidestGap; });
  };
  return groups == 1 || (groups > 1 && groups <= filters[0] && filters[0] % (groups * panel_width()) == 0 &&
                         !has_wide_gaps("strides") && !has_wide_gaps("dilations"));
}

Kernel load_direct_conv(const ConvForm& form, KernelWeights& weights) {
  if (!suits_direct_conv(*form.conv, form.weights()->tensor.shape())) return {};
  pack_filters(weights, form.weights()->tensor, kept_type(*form.conv));
  const auto plan = [form](const Shapes& shapes) -> Thunk {
    // Short rows would each read all the weights for a few pixels.
    constexpr int64_t kLeastWidth = 4 * kTileRows;
    const Window window(*form.conv, shapes);
    if (form.groups() == 1 && suits_tapwise_conv(window)) return plan_tapwise_conv(form, shapes);
    const Window::Axis& width = window.width();
    const bool is_better_unfolded = (window.output_rows() > 1 && width.output < kLeastWidth) ||
                                    std::max(width.stride, width.dilation) > kWidestGap;
    if (is_better_unfolded && form.groups() == 1) return plan_unfolded_conv(form, shapes);
    return DirectConv(form, shapes);
  };
  return form.writing_at_any_pitch(plan);
}

}  // namespace skewline::cpu
