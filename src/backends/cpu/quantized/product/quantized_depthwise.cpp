#include <algorithm>
#include <cstring>

#include "backends/cpu/conv/window.h"
#include "backends/cpu/quantized/product/integer_product.h"

namespace skewline::cpu {
namespace {

MatrixOrder depthwise_order(const Sizes& filters) {
  const int64_t taps = volume(filters, 2);
  return {.columns = filters[0],
          .channels = 1,
          .taps = taps,
          .segments = divide_up(taps / filters.back(), int64_t{4}) * filters.back(),
          .depthwise_width = filters.back()};
}

/// The codes of each channel in four rows of the window make a quad, so that a dot product does four taps. A
/// *line* holds those quads for one strip of channels, and for the pixels that one row of a chunk reads. A
/// *chunk* is some whole rows of results, or a piece of one.
class QuantizedDepthwise {
 public:
  QuantizedDepthwise(const ProductForm& form, const IntegerMatrix& matrix, const Shapes& shapes)
      : window_(*form.product, shapes),
        matrix_(matrix),
        plan_(form, shapes),
        data_(shapes.slot(form.data())),
        pieces_(divide_up(window_.width().output, kChunkPixels)),
        chunk_pixels_(divide_up(window_.width().output, pieces_)),
        chunk_rows_(pieces_ == 1 ? kChunkPixels / chunk_pixels_ : 1),
        line_pixels_(span_of(chunk_pixels_)),
        // This throws if the lines would be too large.
        chunk_quads_(element_count(Sizes{chunk_rows_, lines(), line_pixels_, kStripColumns})),
        source_rows_(element_count(Sizes{window_.output_rows(), window_rows()}), -1) {
    const Window::Axis& width = window_.width();
    const std::vector<int64_t> sources = matrix_.order().sources();
    for (int64_t segment = 0; segment < matrix_.order().segments; ++segment) {
      segments_.push_back((segment / width.kernel * line_pixels_ + segment % width.kernel * width.dilation) *
                          kPixelBytes);
      uint32_t& mask = tap_masks_.emplace_back();
      for (int64_t tap = 0; tap < 4; ++tap) mask |= sources[4 * segment + tap] < 0 ? 0 : 0xffU << 8 * tap;
    }
    for (int64_t row = 0; row < window_.output_rows(); ++row) {
      window_.for_each_source_row(row, [&](int64_t source, int64_t tap) {
        source_rows_[row * window_rows() + tap / width.kernel] = source;
      });
    }
  }

  void operator()(const Frame& frame) const {
    const IntegerEpilogue epilogue = plan_.bind(frame);
    const int64_t strips = divide_up(window_.input_channels, kStripColumns);
    const int64_t pixels = window_.output_rows() * window_.width().output;
    // A task makes a strip's tables anew, which takes as long as some dozens of pixels.
    const int64_t blocks =
        std::clamp<int64_t>(pixels / kLeastTaskPixels, 1, kBlocksPerThread * frame.pool().size());
    const int64_t chunks = divide_up(window_.output_rows(), chunk_rows_) * pieces_;
    frame.pool().run(blocks * strips, [&](int64_t task, int worker) {
      const int64_t block = task / strips;
      convolve(frame, epilogue, task % strips * kStripColumns, chunks * block / blocks,
               chunks * (block + 1) / blocks, frame.device().scratch<uint32_t>(worker, chunk_quads_));
    });
  }

 private:
  static constexpr int64_t kChunkPixels = 32;
  static constexpr int64_t kLeastTaskPixels = 96;
  static constexpr int64_t kBlocksPerThread = 4;
  static constexpr int64_t kPixelBytes = 4 * kStripColumns;

  /// One strip of the image's channels.
  struct Source {
    const uint8_t* codes;
    int64_t channels;
    /// A pixel of the padding.
    std::array<uint8_t, kStripColumns> outside;
  };

  int64_t window_rows() const { return window_.axes[0].kernel * window_.axes[1].kernel; }
  int64_t lines() const { return divide_up(window_rows(), int64_t{4}); }
  int64_t span_of(int64_t results) const {
    const Window::Axis& width = window_.width();
    return (results - 1) * width.stride + (width.kernel - 1) * width.dilation + 1;
  }

  /// Does chunks [begin, end) of the strip that starts at `column`.
  void convolve(const Frame& frame, const IntegerEpilogue& epilogue, int64_t column, int64_t begin,
                int64_t end, uint32_t* quads) const {
    const auto* packed = frame.weights()[0].as<std::byte>();
    const IntegerEpilogue::Strip strip =
        epilogue.strip(column, std::min(kStripColumns, epilogue.columns - column),
                       matrix_.column_sums(packed, 0, column), window_.taps(), IntegerMatrix::shift(packed));
    const bool has_zeros =
        std::ranges::any_of(std::span(strip.weight_zeros).first(strip.columns), std::identity());
    Source source{reinterpret_cast<const uint8_t*>(frame.bytes(data_)) + column, strip.columns, {}};
    source.outside.fill(epilogue.data_zero);
    alignas(kCacheLine) std::array<int32_t, kChunkPixels * kStripColumns> sums;
    const Window::Axis& width = window_.width();
    ColumnTiles tiles{.codes = reinterpret_cast<const uint8_t*>(quads),
                      .segments = segments_,
                      .rows = 0,
                      .row_step = lines() * line_pixels_ * kPixelBytes,
                      .pixels = 0,
                      .pixel_step = width.stride * kPixelBytes,
                      .columns = strip.columns,
                      .weights = matrix_.panel(packed, 0, column).panel,
                      .initial = strip.initial.data(),
                      .sums = sums.data()};
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      const int64_t row = chunk / pieces_ * chunk_rows_;
      const int64_t first = chunk % pieces_ * chunk_pixels_;
      tiles.rows = std::min(chunk_rows_, window_.output_rows() - row);
      tiles.pixels = std::min(chunk_pixels_, width.output - first);
      for (int64_t index = 0; index < tiles.rows; ++index)
        fill_lines(source, row + index, first, tiles.pixels, quads + index * tiles.row_step / 4);
      if (has_zeros || !matrix_.kernel().multiply_columnwise)
        multiply_columns(tiles, has_zeros ? strip.weight_zeros.data() : nullptr, tap_masks_.data());
      else
        matrix_.kernel().multiply_columnwise(tiles);
      epilogue.store(strip, sums.data(), row * width.output + first, tiles.rows * tiles.pixels);
    }
  }

  /// Fills those for `count` results of a row, from `first` on.
  void fill_lines(const Source& source, int64_t row, int64_t first, int64_t count, uint32_t* line) const {
    const Window::Axis& width = window_.width();
    const int64_t step = window_.input_channels;
    const int64_t left = width.source(first, 0);
    const int64_t span = span_of(count);
    const int64_t from = std::clamp<int64_t>(-left, 0, span);
    const int64_t to = std::clamp(width.input - left, from, span);
    for (int64_t done = 0; done < window_rows(); done += 4, line += line_pixels_ * kStripColumns) {
      QuadLine inside{{}, to - from, source.channels, line + from * kStripColumns};
      for (int64_t tap = done; QuadLine::Row& each : inside.rows) {
        const int64_t place =
            tap < window_rows() && from < to ? source_rows_[row * window_rows() + tap++] : -1;
        each = place < 0 ? QuadLine::Row{source.outside.data(), 0}
                         : QuadLine::Row{source.codes + (place * width.input + left + from) * step, step};
      }
      if (from > 0) std::memset(line, source.outside[0], from * kPixelBytes);
      interleave_rows(inside);
      if (to < span) std::memset(line + to * kStripColumns, source.outside[0], (span - to) * kPixelBytes);
    }
  }

  Window window_;
  IntegerMatrix matrix_;
  EpiloguePlan plan_;
  Slot data_;
  /// Of a row of results.
  int64_t pieces_;
  int64_t chunk_pixels_;
  int64_t chunk_rows_;
  int64_t line_pixels_;
  int64_t chunk_quads_;
  /// For each row of results and of the window, the row of the image, or -1 in the padding.
  std::vector<int64_t> source_rows_;
  std::vector<int64_t> segments_;
  /// For each segment, the bytes of a quad that are taps.
  std::vector<uint32_t> tap_masks_;
};

}  // namespace

Kernel load_quantized_depthwise(const ProductForm& form, KernelWeights& weights) {
  const Tensor& filters = form.weights()->tensor;
  const int64_t groups = form.product->attributes.integer("group", 1);
  if (!filters || filters.size() == 0 || groups == 1 || filters.shape()[0] != groups ||
      filters.shape()[1] != 1)
    return {};
  const IntegerMatrix matrix(depthwise_order(filters.shape()));
  matrix.add_to(weights, filters, form.weight_zeros());
  return {[form, matrix](const Shapes& shapes) -> Thunk { return QuantizedDepthwise(form, matrix, shapes); },
          form.overwritten()};
}

}  // namespace skewline::cpu
