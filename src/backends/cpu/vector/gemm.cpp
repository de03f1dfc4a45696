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

/// A block of weights stays in the second-level cache while the rows pass it, and the next is fetched
/// meanwhile.
constexpr int64_t kBlockFloats = 16384;
constexpr int64_t kMaxBlockDepth = 512;
constexpr int64_t kLineFloats = kCacheLine / sizeof(float);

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
  /// Does nothing before the last block. Its pointers are moved to this tile.
  Finish finish;
  /// Weights to fetch meanwhile, a line for every four steps.
  const float* upcoming;
};

HWY_INLINE void multiply_add(const float* a, Vec left, Vec right, Vec& sum_left, Vec& sum_right) {
  const Vec factor = splat(*a);
  sum_left = hn::MulAdd(factor, left, sum_left);
  sum_right = hn::MulAdd(factor, right, sum_right);
}

// Apart from the tile's loop, so that the rare ragged edge does not cost it registers.
HWY_NOINLINE void store_ragged(const Tile& tile, const float* sums, int64_t row) {
  const int64_t offset = row * tile.c_stride;
  const Finish& finish = tile.finish;
  for_each_vector(tile.columns, [&](size_t i, auto io) HWY_ATTR {
    Vec sum = io.load(sums + i);
    if (!tile.is_first_block) sum = hn::Add(sum, io.load(tile.c + offset + i));
    if (finish.bias) sum = hn::Add(sum, io.load(finish.bias + i));
    if (finish.residual) sum = hn::Add(sum, io.load(finish.residual + offset + i));
    io.store(clamp(sum, finish.low, finish.high), tile.c + offset + i);
  });
}

// Vectors of a scalable target cannot be put in arrays, hence a name for each sum.
template <int kRows, bool kIsWhole>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const Tile& tile) {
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
  const auto each_row = [&](auto visit) HWY_ATTR {
    visit(l0, r0, 0);
    if constexpr (kRows > 1) visit(l1, r1, 1);
    if constexpr (kRows > 2) visit(l2, r2, 2);
    if constexpr (kRows > 3) visit(l3, r3, 3);
    if constexpr (kRows > 4) visit(l4, r4, 4);
    if constexpr (kRows > 5) visit(l5, r5, 5);
  };
  for (int row = 0; row < kRows; ++row) {
    __builtin_prefetch(tile.c + row * tile.c_stride, 1);
    if (tile.finish.residual) __builtin_prefetch(tile.finish.residual + row * tile.c_stride);
  }
  const float* upcoming = tile.upcoming;
  for (int64_t left = tile.depth / 4; left > 0; --left) {
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += kLineFloats;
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
  if constexpr (kIsWhole) {
    const auto add_rows = [&](const float* terms, int64_t terms_stride) HWY_ATTR {
      each_row([&](Vec& left, Vec& right, int row) HWY_ATTR {
        left = hn::Add(left, Whole::load(terms + row * terms_stride));
        right = hn::Add(right, Whole::load(terms + row * terms_stride + lanes()));
      });
    };
    if (!tile.is_first_block) add_rows(tile.c, tile.c_stride);
    if (tile.finish.bias) add_rows(tile.finish.bias, 0);
    if (tile.finish.residual) add_rows(tile.finish.residual, tile.c_stride);
    if (tile.finish.clamps()) {
      each_row([low = tile.finish.low, high = tile.finish.high](Vec& left, Vec& right, int) HWY_ATTR {
        left = clamp(left, low, high);
        right = clamp(right, low, high);
      });
    }
    each_row([c = tile.c, c_stride = tile.c_stride](Vec left, Vec right, int row) HWY_ATTR {
      Whole::store(left, c + row * c_stride);
      Whole::store(right, c + row * c_stride + lanes());
    });
  } else {
    float sums[kRows][2 * hn::MaxLanes(Floats())];
    each_row([&](Vec left, Vec right, int row) HWY_ATTR {
      Whole::store(left, sums[row]);
      Whole::store(right, sums[row] + lanes());
    });
    for (int row = 0; row < kRows; ++row) store_ragged(tile, sums[row], row);
  }
}

template <bool kIsWhole>
constexpr void (*kTiles[])(const Tile&) = {nullptr,
                                           multiply_tile<1, kIsWhole>,
                                           multiply_tile<2, kIsWhole>,
                                           multiply_tile<3, kIsWhole>,
                                           multiply_tile<4, kIsWhole>,
                                           multiply_tile<5, kIsWhole>,
                                           multiply_tile<6, kIsWhole>};

/// Some depth of some panels.
struct Block {
  int64_t column;
  int64_t end_column;
  int64_t start;
  int64_t depth;
};

/// All rows against one block, along the rows of the result, which is the order that memory likes.
void multiply_block(const Gemm& job, const Block& block, const Block& next) {
  const auto width = static_cast<int64_t>(2 * lanes());
  const bool is_last = block.start + block.depth == job.depth;
  Tile tile{nullptr, job.a_stride,     nullptr,
            nullptr, job.c_stride,     block.depth,
            0,       block.start == 0, is_last ? job.finish : Finish(),
            nullptr};
  int64_t fetched = 0;
  for (int64_t row = 0; row < job.rows;) {
    // Fewer than four rows cannot hide the latency of a multiply-add, so the last two tiles share what is
    // left.
    const int64_t left = job.rows - row;
    const int64_t rows =
        left > kTileRows && left < kTileRows + 4 ? (left + 1) / 2 : std::min(left, kTileRows);
    tile.a = job.a + row * job.a_stride + block.start;
    for (int64_t column = block.column; column < block.end_column; column += width) {
      const int64_t next_column = next.column + column - block.column;
      const bool fetches = fetched < next.depth * width && next_column < next.end_column;
      tile.panel = job.panels + column * job.depth + block.start * width;
      tile.upcoming =
          fetches ? job.panels + next_column * job.depth + next.start * width + fetched : tile.panel;
      tile.c = job.c + row * job.c_stride + column;
      tile.columns = std::min(width, job.columns - column);
      if (tile.finish.bias) tile.finish.bias = job.finish.bias + column;
      if (tile.finish.residual) tile.finish.residual = job.finish.residual + row * job.c_stride + column;
      (std::cmp_equal(tile.columns, width) ? kTiles<true> : kTiles<false>)[rows](tile);
    }
    fetched += block.depth / 4 * kLineFloats;
    row += rows;
  }
}

/// For any strides. Where the source is dense down its columns, they are transposed four by four.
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
  // A lone tile reuses nothing, so it reads each panel from end to end.
  const int64_t depth_blocks = job.rows <= kTileRows ? 1 : divide_up(job.depth + 1, kMaxBlockDepth + 1);
  const int64_t depth = round_up<int64_t>(divide_up(job.depth, depth_blocks), 4);
  const int64_t columns = round_up(kBlockFloats / (depth + 1) + 1, width_of_panels());
  const auto block_at = [&](int64_t column, int64_t start) HWY_ATTR {
    return Block{column, std::min(column + columns, job.columns), start, std::min(depth, job.depth - start)};
  };
  for (Block block = block_at(0, 0); block.column < job.columns;) {
    const bool goes_deeper = block.end_column == job.columns && block.start + depth < job.depth;
    const Block next =
        goes_deeper ? block_at(0, block.start + depth) : block_at(block.end_column, block.start);
    multiply_block(job, block, next);
    block = next;
  }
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
