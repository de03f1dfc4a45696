#include "backends/cpu/vector/gemm.h"

#include <algorithm>
#include <cstring>

#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/gemm.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

/// A block of one panel stays in the first-level cache while the rows pass it.
constexpr int64_t kPanelBlockFloats = 384 * 16;

/// One register tile's share of a block.
struct Tile {
  const float* a;
  int64_t a_stride;
  const float* panel;
  float* c;
  int64_t c_stride;
  int64_t depth;
  size_t columns;
  bool is_first_block;
  /// Null unless this is the last block. Its pointers are moved to this tile.
  const Finish* finish;
  /// Weights to fetch meanwhile, a line for every four steps.
  const float* upcoming;
};

HWY_INLINE void multiply_add(const float* a, Vec left, Vec right, Vec& sum_left, Vec& sum_right) {
  const Vec factor = splat(*a);
  sum_left = hn::MulAdd(factor, left, sum_left);
  sum_right = hn::MulAdd(factor, right, sum_right);
}

template <class Io>
HWY_INLINE void store_sum(const Tile& tile, Vec sum, int64_t row, size_t column, Io io) {
  const int64_t offset = row * tile.c_stride + static_cast<int64_t>(column);
  if (!tile.is_first_block) sum = hn::Add(sum, io.load(tile.c + offset));
  if (const Finish* finish = tile.finish) {
    if (finish->bias) sum = hn::Add(sum, io.load(finish->bias + column));
    if (finish->residual) sum = hn::Add(sum, io.load(finish->residual + offset));
    if (finish->clamps()) sum = clamp(sum, finish->low, finish->high);
  }
  io.store(sum, tile.c + offset);
}

// Apart from the tile's loop, so that the rare ragged edge does not cost it registers.
HWY_NOINLINE void store_ragged(const Tile& tile, const float* sums, int64_t row) {
  for_each_vector(tile.columns,
                  [&](size_t i, auto io) HWY_ATTR { store_sum(tile, io.load(sums + i), row, i, io); });
}

template <bool kIsWhole>
HWY_INLINE void store_row(const Tile& tile, Vec left, Vec right, int64_t row) {
  if constexpr (kIsWhole) {
    store_sum(tile, left, row, 0, Whole());
    store_sum(tile, right, row, lanes(), Whole());
  } else {
    float sums[2 * hn::MaxLanes(Floats())];
    Whole::store(left, sums);
    Whole::store(right, sums + lanes());
    store_ragged(tile, sums, row);
  }
}

// Vectors of a scalable target cannot be put in arrays, hence a name for each sum.
template <int kRows, bool kIsWhole>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  Vec l0 = splat(0), l1 = l0, l2 = l0, l3 = l0, l4 = l0, l5 = l0;
  Vec r0 = l0, r1 = l0, r2 = l0, r3 = l0, r4 = l0, r5 = l0;
  const int64_t stride = tile.a_stride;
  const float* top = tile.a;
  const float* bottom = kRows > 3 ? top + 3 * stride : top;
  const float* panel = tile.panel;
  const auto step = [&](int k) HWY_ATTR {
    const Vec left = hn::Load(Floats(), panel + 2 * k * lanes());
    const Vec right = hn::Load(Floats(), panel + (2 * k + 1) * lanes());
    multiply_add(top + k, left, right, l0, r0);
    if constexpr (kRows > 1) multiply_add(top + stride + k, left, right, l1, r1);
    if constexpr (kRows > 2) multiply_add(top + 2 * stride + k, left, right, l2, r2);
    if constexpr (kRows > 3) multiply_add(bottom + k, left, right, l3, r3);
    if constexpr (kRows > 4) multiply_add(bottom + stride + k, left, right, l4, r4);
    if constexpr (kRows > 5) multiply_add(bottom + 2 * stride + k, left, right, l5, r5);
  };
  const auto advance = [&](int steps) HWY_ATTR {
    top += steps;
    bottom += steps;
    panel += 2 * steps * lanes();
  };
  const float* upcoming = tile.upcoming;
  for (int64_t left = tile.depth / 4; left > 0; --left) {
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += kCacheLine / sizeof(float);
    step(0);
    step(1);
    step(2);
    step(3);
    advance(4);
  }
  for (int64_t left = tile.depth % 4; left > 0; --left) {
    step(0);
    advance(1);
  }
  store_row<kIsWhole>(tile, l0, r0, 0);
  if constexpr (kRows > 1) store_row<kIsWhole>(tile, l1, r1, 1);
  if constexpr (kRows > 2) store_row<kIsWhole>(tile, l2, r2, 2);
  if constexpr (kRows > 3) store_row<kIsWhole>(tile, l3, r3, 3);
  if constexpr (kRows > 4) store_row<kIsWhole>(tile, l4, r4, 4);
  if constexpr (kRows > 5) store_row<kIsWhole>(tile, l5, r5, 5);
}

template <bool kIsWhole>
constexpr void (*kTiles[])(const Tile&) = {nullptr,
                                           multiply_tile<1, kIsWhole>,
                                           multiply_tile<2, kIsWhole>,
                                           multiply_tile<3, kIsWhole>,
                                           multiply_tile<4, kIsWhole>,
                                           multiply_tile<5, kIsWhole>,
                                           multiply_tile<6, kIsWhole>};

/// All rows against one block of one panel. `next` is the block that comes after it.
void multiply_block(const Gemm& job, int64_t column, int64_t start, int64_t depth, const float* next) {
  const auto width = static_cast<int64_t>(2 * lanes());
  Finish finish = job.finish;
  if (finish.bias) finish.bias += column;
  Tile tile{.a = nullptr,
            .a_stride = job.a_stride,
            .panel = job.panels + column * job.depth + start * width,
            .c = nullptr,
            .c_stride = job.c_stride,
            .depth = depth,
            .columns = static_cast<size_t>(std::min(width, job.columns - column)),
            .is_first_block = start == 0,
            .finish = start + depth == job.depth ? &finish : nullptr,
            .upcoming = nullptr};
  const auto* tiles = std::cmp_equal(tile.columns, width) ? kTiles<true> : kTiles<false>;
  const int64_t fetched_per_tile = depth / 4 * static_cast<int64_t>(kCacheLine / sizeof(float));
  int64_t fetched = 0;
  for (int64_t row = 0; row < job.rows;) {
    // Fewer than four rows cannot hide the latency of a multiply-add, so the last two tiles share what is
    // left.
    const int64_t left = job.rows - row;
    const int64_t rows =
        left > kTileRows && left < kTileRows + 4 ? (left + 1) / 2 : std::min(left, kTileRows);
    tile.a = job.a + row * job.a_stride + start;
    tile.c = job.c + row * job.c_stride + column;
    tile.upcoming = fetched < depth * width ? next + fetched : tile.panel;
    if (finish.residual) finish.residual = job.finish.residual + row * job.c_stride + column;
    tiles[rows](tile);
    fetched += fetched_per_tile;
    row += rows;
  }
}

/// Rows of `count` floats become columns of a panel, four by four.
void pack_transposed(const MatrixView& matrix, const std::byte* first_column, int64_t columns, float* panel) {
  const hn::FixedTag<float, 4> quad;
  const hn::Repartition<uint8_t, decltype(quad)> bytes;
  const hn::Repartition<uint64_t, decltype(quad)> pairs;
  const auto width = static_cast<int64_t>(2 * lanes());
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
    pack_transposed(matrix, matrix.data + column * matrix.column_stride * 4, columns, panel);
  }
}

void multiply(const Gemm& job) {
  const int64_t width = width_of_panels();
  // A lone tile reuses nothing, so it reads each panel from end to end.
  const int64_t blocks =
      job.rows <= kTileRows ? 1 : std::max<int64_t>(divide_up(job.depth * width, kPanelBlockFloats), 1);
  const int64_t block_depth = round_up<int64_t>(divide_up(job.depth, blocks), 4);
  int64_t start = 0;
  do {
    const int64_t depth = std::min(block_depth, job.depth - start);
    for (int64_t column = 0; column < job.columns; column += width) {
      const bool wraps = column + width >= job.columns && start + depth < job.depth;
      const int64_t next =
          wraps ? (start + depth) * width
                : (column + width) * job.depth + (column + width < job.columns ? start * width : 0);
      multiply_block(job, column, start, depth, job.panels + next);
    }
    start += depth;
  } while (start < job.depth);
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(width_of_panels);
HWY_EXPORT(pack);
HWY_EXPORT(multiply);

int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(width_of_panels)(); }
void pack_panels(const MatrixView& matrix, float* panels) { HWY_DYNAMIC_DISPATCH(pack)(matrix, panels); }
void gemm(const Gemm& job) { HWY_DYNAMIC_DISPATCH(multiply)(job); }

}  // namespace skewline::cpu
#endif
