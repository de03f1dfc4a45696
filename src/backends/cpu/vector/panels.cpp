#include <algorithm>
#include <cstring>

#include "backends/cpu/vector/gemm.h"
#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/panels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLineFloats = kCacheLine / sizeof(float);

/// For any strides. Where the source is dense down its columns, they are transposed four by four.
void pack_transposed(const MatrixView& matrix, const std::byte* first_column, int64_t columns, float* panel,
                     int64_t width) {
  const hn::FixedTag<float, 4> quad;
  const hn::Repartition<uint8_t, decltype(quad)> bytes;
  const hn::Repartition<uint64_t, decltype(quad)> pairs;
  const int64_t whole_rows = matrix.row_stride == 1 ? matrix.rows / 4 * 4 : 0;
  const int64_t whole_columns = columns / 4 * 4;
  const auto address = [&](int64_t row, int64_t column) HWY_ATTR {
    return first_column + (row * matrix.row_stride + column * matrix.column_stride) * 4;
  };
  for (int64_t row = 0; row < whole_rows; row += 4) {
    for (int64_t column = 0; column < whole_columns; column += 4) {
      const auto load = [&](int i) HWY_ATTR {
        return hn::BitCast(quad,
                           hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(address(row, column + i))));
      };
      const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(quad, load(0), load(1)));
      const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(quad, load(0), load(1)));
      const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(quad, load(2), load(3)));
      const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(quad, load(2), load(3)));
      float* to = panel + row * width + column;
      hn::StoreU(hn::BitCast(quad, hn::InterleaveLower(pairs, low01, low23)), quad, to);
      hn::StoreU(hn::BitCast(quad, hn::InterleaveUpper(pairs, low01, low23)), quad, to + width);
      hn::StoreU(hn::BitCast(quad, hn::InterleaveLower(pairs, high01, high23)), quad, to + 2 * width);
      hn::StoreU(hn::BitCast(quad, hn::InterleaveUpper(pairs, high01, high23)), quad, to + 3 * width);
    }
  }
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      std::memcpy(panel + row * width + column, address(row, column), sizeof(float));
    }
  }
}

/// The three planes of an image are too few to be transposed four by four.
void interleave_colours(const float* from, int64_t plane_stride, int64_t pixels, float* to) {
  const auto vector = static_cast<int64_t>(lanes());
  int64_t done = 0;
  for (; done + vector <= pixels; done += vector) {
    const auto load = [&](int plane) HWY_ATTR {
      const hn::Repartition<uint8_t, Floats> bytes;
      return hn::BitCast(
          Floats(), hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from + plane * plane_stride + done)));
    };
    hn::StoreInterleaved3(load(0), load(1), load(2), Floats(), to + 3 * done);
  }
  for (; done < pixels; ++done) {
    for (int plane = 0; plane < 3; ++plane)
      std::memcpy(to + 3 * done + plane, from + plane * plane_stride + done, sizeof(float));
  }
}

void separate_colours(const float* from, int64_t pixels, float* to, int64_t plane_stride) {
  const auto vector = static_cast<int64_t>(lanes());
  const bool is_aligned = reinterpret_cast<uintptr_t>(from) % sizeof(float) == 0;
  int64_t done = 0;
  for (; is_aligned && done + vector <= pixels; done += vector) {
    Vec red, green, blue;
    hn::LoadInterleaved3(Floats(), from + 3 * done, red, green, blue);
    Whole::store(red, to + done);
    Whole::store(green, to + plane_stride + done);
    Whole::store(blue, to + 2 * plane_stride + done);
  }
  for (; done < pixels; ++done) {
    for (int plane = 0; plane < 3; ++plane)
      std::memcpy(to + plane * plane_stride + done, from + 3 * done + plane, sizeof(float));
  }
}

}  // namespace

int64_t width_of_panels() { return static_cast<int64_t>(2 * lanes()); }

void pack(const MatrixView& matrix, float* panels) {
  const int64_t width = width_of_panels();
  const int64_t copied = matrix.column_stride == 1 ? matrix.columns / width * width : 0;
  // A few rows at a time, so that both sides are touched in runs.
  constexpr int64_t kRowsAtOnce = 16;
  for (int64_t first = 0; first < matrix.rows; first += kRowsAtOnce) {
    for (int64_t column = 0; column < copied; column += width) {
      for (int64_t row = first; row < std::min(first + kRowsAtOnce, matrix.rows); ++row) {
        std::memcpy(panels + column * matrix.rows + row * width,
                    matrix.data + (row * matrix.row_stride + column) * 4, 2 * lanes() * sizeof(float));
      }
    }
  }
  for (int64_t column = copied; column < matrix.columns; column += width) {
    float* panel = panels + column * matrix.rows;
    const int64_t columns = std::min(width, matrix.columns - column);
    if (columns < width) std::fill_n(panel, matrix.rows * width, 0.0F);
    pack_transposed(matrix, matrix.data + column * matrix.column_stride * 4, columns, panel, width);
  }
}

void flush(float* weights, int64_t count) {
  const hn::RebindToUnsigned<Floats> words;
  // By their bits, since arithmetic on a subnormal number is what is slow.
  const auto magnitude = [&](Vec x) HWY_ATTR { return hn::BitCast(words, hn::Abs(x)); };
  const auto is_subnormal = [&](Vec x) HWY_ATTR {
    return hn::Lt(hn::Sub(magnitude(x), hn::Set(words, 1)), hn::Set(words, 0x7FFFFF));
  };
  auto found = hn::MaskFalse(words);
  for_each_vector(
      count, [&](size_t i, auto io) HWY_ATTR { found = hn::Or(found, is_subnormal(io.load(weights + i))); });
  constexpr float kLeastOrdinary = 0x1p-40F;
  if (hn::AllFalse(words, found) ||
      std::none_of(weights, weights + count, [](float weight) { return std::abs(weight) >= kLeastOrdinary; }))
    return;
  for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
    const Vec x = io.load(weights + i);
    io.store(hn::IfThenZeroElse(hn::RebindMask(Floats(), is_subnormal(x)), x), weights + i);
  });
}

// In strips of a cache line of each row of the result.
void turn_over(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  if (rows == 3 && to_stride == 3) return interleave_colours(from, from_stride, columns, to);
  if (columns == 3 && from_stride == 3) return separate_colours(from, rows, to, to_stride);
  const MatrixView turned{nullptr, columns, rows, 1, from_stride};
  for (int64_t row = 0; row < rows; row += kLineFloats) {
    pack_transposed(turned, reinterpret_cast<const std::byte*>(from + row * from_stride),
                    std::min(kLineFloats, rows - row), to + row, to_stride);
  }
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(width_of_panels);
HWY_EXPORT(pack);
HWY_EXPORT(flush);
HWY_EXPORT(turn_over);

int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(width_of_panels)(); }
void pack_panels(const MatrixView& matrix, float* panels) { HWY_DYNAMIC_DISPATCH(pack)(matrix, panels); }
void flush_dead_weights(float* weights, int64_t count) { HWY_DYNAMIC_DISPATCH(flush)(weights, count); }
void transpose_matrix(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(turn_over)(from, from_stride, rows, columns, to, to_stride);
}

}  // namespace skewline::cpu
#endif
