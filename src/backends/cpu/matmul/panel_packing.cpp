#include "backends/cpu/matmul/panel_packing.h"

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/matmul/half_weights.h"
#include "backends/cpu/vector/targets.h"
#include "ir/dtype.h"

namespace skewline::cpu {
namespace {

/// With 0 `taps`, the source is not transposed.
WeightLayout panel_layout(int64_t depth, int64_t columns, int64_t taps, DType kept, bool may_scale) {
  const std::array parameters{depth, columns, panel_width(), taps};
  const auto padded = static_cast<uint64_t>(round_up(columns, panel_width()));
  if (kept == DType::Float32 && may_scale && is_worth_pairing(depth, columns))
    return {kScaledPanels, parameters, (depth + 2) * padded * sizeof(float)};
  return {kept == DType::Float32   ? kFloatPanels
          : kept == DType::Float16 ? kHalfPanels
                                   : kBFloatPanels,
          parameters, depth * padded * element_size(kept)};
}

/// The rows of the `filters` have all taps for each input, and those of the panels all inputs for each tap.
void pack_by_taps(MatrixView filters, int64_t taps, float* panels) {
  const int64_t width = panel_width();
  const Buffer by_inputs(filters.rows * width * sizeof(float));
  for (int64_t left = filters.columns; left > 0; left -= width) {
    filters.columns = std::min(left, width);
    pack_panels(filters, by_inputs.as<float>());
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t row = tap; row < filters.rows; row += taps)
        panels = std::copy_n(by_inputs.as<float>() + row * width, width, panels);
    }
    filters.data += filters.columns * filters.column_stride * sizeof(float);
  }
}

void pack_in_parallel(const MatrixView& matrix, const WeightLayout& layout, DType kept, std::byte* panels,
                      ThreadPool& pool) {
  const int64_t taps = layout.parameters[3];
  pool.run_ranges(
      matrix.columns, panel_width() * rows_per_task(matrix.rows * panel_width() / 8),
      [&](int64_t begin, int64_t end, int) {
        // A few panels at a time are still in the cache afterwards, but dense rows are best read in long
        // runs.
        const bool is_whole = kept == DType::Float32 && matrix.column_stride == 1;
        const int64_t step = is_whole ? end - begin : columns_at_once(matrix.rows);
        for (int64_t first = begin; first < end; first += step) {
          MatrixView part = matrix;
          part.data += first * matrix.column_stride * sizeof(float);
          part.columns = std::min(step, end - first);
          std::byte* place = panels + first * matrix.rows * element_size(kept);
          float* packed =
              kept == DType::Float32 ? reinterpret_cast<float*>(place) : room_for_panels(matrix.rows);
          taps > 1 ? pack_by_taps(part, taps, packed) : pack_panels(part, packed);
          for (int64_t column = 0; column < part.columns; column += panel_width()) {
            float* panel = packed + column * matrix.rows;
            flush_dead_weights(panel, matrix.rows * panel_width());
            if (layout.format == kScaledPanels)
              scale_panel(
                  panel, matrix.rows,
                  facts_from(first + column, reinterpret_cast<float*>(panels), matrix.rows, matrix.columns));
          }
          if (kept != DType::Float32)
            narrow_to_halves(kept, packed, matrix.rows * round_up(part.columns, panel_width()), place);
        }
      });
}

}  // namespace

bool is_worth_pairing(int64_t depth, int64_t columns) {
  constexpr int64_t kLeastSide = 192;
  constexpr int64_t kLeastWeights = 65536;
  return std::min(depth, columns) >= kLeastSide && depth * columns >= kLeastWeights && pairs_terms();
}

int64_t columns_at_once(int64_t depth) {
  constexpr int64_t kFloatsAtOnce = 32768;
  return round_up(kFloatsAtOnce / (depth + 1) + 1, panel_width());
}

float* room_for_panels(int64_t depth) {
  thread_local Buffer room;
  room.reserve(columns_at_once(depth) * depth * sizeof(float));
  return room.as<float>();
}

void pack_matrix(KernelWeights& weights, const Tensor& matrix, DType kept) {
  const int64_t depth = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  const WeightLayout layout = panel_layout(depth, columns, 0, kept, true);
  weights.add(matrix, layout, [&](const Tensor& elements, std::byte* panels) {
    pack_in_parallel({elements.bytes().data(), depth, columns, columns, 1}, layout, kept, panels,
                     weights.pool());
  });
}

void pack_filters(KernelWeights& weights, const Tensor& filters, DType kept) {
  const int64_t columns = filters.shape()[0];
  const int64_t taps = volume(filters.shape(), 2);
  const int64_t depth = taps * filters.shape()[1];
  // Winograd's convolution along a line transforms the panels, which must be the filters as they are.
  const bool is_line = filters.shape().size() == 3 && taps > 1;
  const WeightLayout layout = panel_layout(depth, columns, taps, kept, !is_line);
  weights.add(filters, layout, [&](const Tensor& elements, std::byte* panels) {
    pack_in_parallel({elements.bytes().data(), depth, columns, 1, depth}, layout, kept, panels,
                     weights.pool());
  });
}

}  // namespace skewline::cpu
