#include <algorithm>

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
/// *line* holds those quads for one strip of channels, and for the pixels that a chunk of results reads.
class QuantizedDepthwise {
 public:
  QuantizedDepthwise(const ProductForm& form, const IntegerMatrix& matrix, const Shapes& shapes)
      : window_(*form.product, shapes),
        matrix_(matrix),
        plan_(form, shapes),
        data_(shapes.slot(form.data())) {
    const Window::Axis& width = window_.width();
    line_pixels_ = span_of(std::min(kChunkPixels, width.output));
    element_count(Sizes{line_pixels_, kStripColumns, lines()});  // throws if the lines would be too large
    for (int64_t segment = 0; segment < matrix_.order().segments; ++segment)
      segments_.push_back((segment / width.kernel * line_pixels_ + segment % width.kernel * width.dilation) *
                          kPixelBytes);
  }

  void operator()(const Frame& frame) const {
    const IntegerEpilogue epilogue = plan_.bind(frame);
    const int64_t rows = window_.output_rows();
    const int64_t strips = divide_up(window_.input_channels, kStripColumns);
    const int64_t pixels = rows * window_.width().output;
    // A task makes a strip's tables anew, which takes as long as some dozens of pixels.
    const int64_t blocks =
        std::clamp<int64_t>(pixels / kLeastTaskPixels, 1, kBlocksPerThread * frame.pool().size());
    const int64_t chunks = rows * divide_up(window_.width().output, kChunkPixels);
    frame.pool().run(blocks * strips, [&](int64_t task, int worker) {
      const int64_t block = task / strips;
      Worker(*this, frame, epilogue, worker, task % strips * kStripColumns)
          .run(chunks * block / blocks, chunks * (block + 1) / blocks);
    });
  }

 private:
  static constexpr int64_t kChunkPixels = 30;
  static constexpr int64_t kLeastTaskPixels = 192;
  static constexpr int64_t kBlocksPerThread = 4;
  static constexpr int64_t kPixelBytes = 4 * kStripColumns;

  int64_t window_rows() const { return window_.axes[0].kernel * window_.axes[1].kernel; }
  int64_t lines() const { return divide_up(window_rows(), int64_t{4}); }
  int64_t span_of(int64_t results) const {
    const Window::Axis& width = window_.width();
    return (results - 1) * width.stride + (width.kernel - 1) * width.dilation + 1;
  }

  class Worker {
   public:
    Worker(const QuantizedDepthwise& conv, const Frame& frame, const IntegerEpilogue& epilogue, int worker,
           int64_t column)
        : conv_(conv),
          epilogue_(epilogue),
          image_(reinterpret_cast<const uint8_t*>(frame.bytes(conv.data_))),
          packed_(frame.weights()[0].as<std::byte>()),
          strip_(epilogue.strip(column, std::min(kStripColumns, epilogue.columns - column),
                                conv.matrix_.column_sums(packed_, 0, column), conv.window_.taps(),
                                IntegerMatrix::shift(packed_))),
          rows_(conv.window_rows()) {
      const int64_t line_quads = conv.lines() * conv.line_pixels_ * kStripColumns;
      const bool has_zeros =
          std::ranges::any_of(std::span(strip_.weight_zeros).first(strip_.columns), std::identity());
      lines_ =
          frame.device().scratch<uint32_t>(worker, line_quads + std::ssize(conv.segments_) * kStripColumns);
      padding_.fill(epilogue.data_zero);
      if (has_zeros) make_ones(lines_ + line_quads);
    }

    void run(int64_t begin, int64_t end) {
      const int64_t width = conv_.window_.width().output;
      const int64_t per_row = divide_up(width, kChunkPixels);
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        const int64_t first = chunk % per_row * kChunkPixels;
        const int64_t count = std::min(kChunkPixels, width - first);
        fill_lines(chunk / per_row, first, count);
        multiply(count, nullptr, sums_.data());
        if (ones_) subtract_zeros(count);
        epilogue_.store(strip_, sums_.data(), chunk / per_row * width + first, count);
      }
    }

   private:
    /// A whole panel of weights that are 1 where there is a tap.
    void make_ones(uint32_t* ones) {
      const std::vector<int64_t> sources = conv_.matrix_.order().sources();
      const int64_t columns = conv_.matrix_.kernel().panel_columns();
      for (size_t segment = 0; segment < conv_.segments_.size(); ++segment) {
        uint32_t quad = 0;
        for (size_t tap = 0; tap < 4; ++tap)
          quad |= sources[4 * segment + tap] < 0 ? 0 : uint32_t{1} << 8 * tap;
        std::fill_n(ones + segment * columns, columns, quad);
      }
      ones_ = reinterpret_cast<const int8_t*>(ones);
    }

    void fill_lines(int64_t row, int64_t first, int64_t count) {
      const Window::Axis& width = conv_.window_.width();
      const int64_t channels = epilogue_.columns;
      const int64_t left = width.source(first, 0);
      const int64_t span = conv_.span_of(count);
      const int64_t from = std::clamp<int64_t>(-left, 0, span);
      const int64_t to = std::clamp(width.input - left, from, span);
      std::ranges::fill(rows_, QuadLine::Row{padding_.data(), 0});
      if (from < to) {
        conv_.window_.for_each_source_row(row, [&](int64_t source, int64_t tap) {
          rows_[tap / width.kernel] = {
              image_ + (source * width.input + left + from) * channels + strip_.column, channels};
        });
      }
      const uint32_t outside = epilogue_.data_zero * 0x01010101U;
      for (size_t done = 0; done < rows_.size(); done += 4) {
        uint32_t* line = lines_ + done / 4 * conv_.line_pixels_ * kStripColumns;
        std::fill(line, line + from * kStripColumns, outside);
        interleave_rows({std::span(rows_).subspan(done, std::min<size_t>(4, rows_.size() - done)), to - from,
                         strip_.columns, line + from * kStripColumns});
        std::fill(line + to * kStripColumns, line + span * kStripColumns, outside);
      }
    }

    /// By the weights, or by `ones` alone.
    void multiply(int64_t count, const int8_t* ones, int32_t* sums) const {
      static constexpr std::array<int32_t, kStripColumns> kZeros{};
      const IntegerMicrokernel& kernel = conv_.matrix_.kernel();
      const int64_t step = conv_.window_.width().stride * kPixelBytes;
      std::array<const uint8_t*, kChunkPixels> starts;
      for (int64_t done = 0; done < strip_.columns; done += kernel.panel_columns()) {
        for (int64_t pixel = 0; pixel < count; ++pixel)
          starts[pixel] = reinterpret_cast<const uint8_t*>(lines_ + done) + pixel * step;
        IntegerTiles tiles = conv_.matrix_.panel(packed_, 0, strip_.column + done);
        tiles.rows = std::span(starts).first(count);
        tiles.segments = conv_.segments_;
        tiles.initial = ones ? kZeros.data() : strip_.initial.data() + done;
        tiles.sums = sums + done;
        if (ones) {
          tiles.panel = ones;
          tiles.vectors = kernel.panel_vectors;
        }
        kernel.multiply_columnwise(tiles);
      }
    }

    void subtract_zeros(int64_t count) {
      alignas(kCacheLine) std::array<int32_t, kChunkPixels * kStripColumns> window_sums;
      multiply(count, ones_, window_sums.data());
      for (int64_t first = 0; first < count * kStripColumns; first += kStripColumns) {
        for (int64_t column = 0; column < strip_.columns; ++column) {
          const uint32_t excess =
              static_cast<uint32_t>(window_sums[first + column]) * strip_.weight_zeros[column];
          sums_[first + column] = static_cast<int32_t>(sums_[first + column] - excess);
        }
      }
    }

    const QuantizedDepthwise& conv_;
    const IntegerEpilogue& epilogue_;
    const uint8_t* image_;
    const std::byte* packed_;
    IntegerEpilogue::Strip strip_;
    alignas(kCacheLine) std::array<int32_t, kChunkPixels * kStripColumns> sums_;
    std::array<uint8_t, kStripColumns> padding_;
    std::vector<QuadLine::Row> rows_;
    uint32_t* lines_;
    const int8_t* ones_ = nullptr;
  };

  Window window_;
  IntegerMatrix matrix_;
  EpiloguePlan plan_;
  Slot data_;
  int64_t line_pixels_;
  std::vector<int64_t> segments_;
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
