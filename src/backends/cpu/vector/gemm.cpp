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
constexpr int64_t kBlockFloats = 32768;
constexpr int64_t kMaxBlockDepth = 1024;
constexpr int64_t kLineFloats = kCacheLine / sizeof(float);

constexpr int kUnrolled = 8;
constexpr int64_t kLeastDepthToFetch = 48;

/// A few rows against some panels, over some of the depth.
struct Strip {
  const float* a;
  int64_t a_stride;
  const float* panels;
  int64_t panel_stride;
  int64_t panel_count;
  float* c;
  int64_t c_stride;
  /// The depth, in unrolled turns and what is left.
  int64_t turns;
  int64_t single_steps;
  /// Of each panel.
  size_t columns;
  bool is_first_block;
  /// Does nothing before the last block. Its pointers are moved to this strip.
  Finish finish;
  /// Weights to fetch beside the first panel, and how far that moves on in each half of an unrolled turn.
  const float* upcoming;
  int64_t fetch_step;
};

enum class Width : uint8_t { Whole, Half, Ragged };

HWY_INLINE void multiply_add(const float* a, Vec left, Vec right, Vec& sum_left, Vec& sum_right) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // The tile needs 15 of AVX2's 16 registers. Left to itself, GCC loads ahead and spills sums, which costs a
  // fifth.
  Vec factor;
  asm volatile("vbroadcastss %3, %2\n\tvfmadd231ps %4, %2, %0\n\tvfmadd231ps %5, %2, %1"
               : "+v"(sum_left.raw), "+v"(sum_right.raw), "=&v"(factor.raw)
               : "m"(*a), "v"(left.raw), "v"(right.raw));
#else
  const Vec factor = splat(*a);
  sum_left = hn::MulAdd(factor, left, sum_left);
  sum_right = hn::MulAdd(factor, right, sum_right);
#endif
}

/// Keeps the compiler from trading the pointer for more registers than there are.
template <class Float>
HWY_INLINE void advance(Float*& pointer, int64_t count) {
  pointer += count;
  asm("" : "+r"(pointer));
}

// Apart from the tile's loop, so that the rare ragged edge does not cost it registers.
HWY_NOINLINE void store_ragged(const Strip& strip, const float* sums, int64_t row) {
  const int64_t offset = row * strip.c_stride;
  const Finish& finish = strip.finish;
  for_each_vector(strip.columns, [&](size_t i, auto io) HWY_ATTR {
    Vec sum = io.load(sums + i);
    if (!strip.is_first_block) sum = hn::Add(sum, io.load(strip.c + offset + i));
    if (finish.bias) sum = hn::Add(sum, io.load(finish.bias + i));
    if (finish.residual) sum = hn::Add(sum, io.load(finish.residual + offset + i));
    io.store(clamp(sum, finish.low, finish.high), strip.c + offset + i);
  });
}

// Vectors of a scalable target cannot be put in arrays, hence a name for each sum.
template <int kRows, Width kWidth>
HWY_INLINE void multiply_tile(const Strip& strip, int64_t index) {
  const auto column = static_cast<int64_t>(2 * lanes()) * index;
  const int64_t c_stride = strip.c_stride;
  float* const c = strip.c + column;
  const float* const residual = strip.finish.residual ? strip.finish.residual + column : nullptr;
  const float* const bias =
      kWidth != Width::Ragged && strip.finish.bias ? strip.finish.bias + column : nullptr;
  Vec l0 = bias ? Whole::load(bias) : splat(0);
  Vec r0 = bias && kWidth == Width::Whole ? Whole::load(bias + lanes()) : splat(0);
  Vec l1 = l0, l2 = l0, l3 = l0, l4 = l0, l5 = l0, r1 = r0, r2 = r0, r3 = r0, r4 = r0, r5 = r0;
  const float *a0 = strip.a, *a1 = a0 + strip.a_stride, *a2 = a1 + strip.a_stride;
  const float *a3 = a2 + strip.a_stride, *a4 = a3 + strip.a_stride, *a5 = a4 + strip.a_stride;
  const auto each_row = [&](auto visit) HWY_ATTR {
    visit(l0, r0, a0, 0);
    if constexpr (kRows > 1) visit(l1, r1, a1, 1);
    if constexpr (kRows > 2) visit(l2, r2, a2, 2);
    if constexpr (kRows > 3) visit(l3, r3, a3, 3);
    if constexpr (kRows > 4) visit(l4, r4, a4, 4);
    if constexpr (kRows > 5) visit(l5, r5, a5, 5);
  };
  const float* panel = strip.panels + index * strip.panel_stride;
  const auto steps = [&]<int... k>(std::integer_sequence<int, k...>) HWY_ATTR {
    const auto step = [&](int at) HWY_ATTR {
      const Vec left = hn::Load(Floats(), panel + 2 * at * lanes());
      const Vec right = hn::Load(Floats(), panel + (2 * at + 1) * lanes());
      each_row([&](Vec& sum_left, Vec& sum_right, const float* a, int)
                   HWY_ATTR { multiply_add(a + at, left, right, sum_left, sum_right); });
    };
    (step(k), ...);
    each_row([](Vec&, Vec&, const float*& a, int) HWY_ATTR { advance(a, sizeof...(k)); });
    advance(panel, 2 * sizeof...(k) * lanes());
  };

  const auto fetch = [&](const float* line) HWY_ATTR {
    for (int row = 0; row < kRows; ++row, advance(line, c_stride)) __builtin_prefetch(line);
  };
  // A shallow tile would end before the lines arrive.
  if (strip.turns >= kLeastDepthToFetch / kUnrolled) fetch(c);
  if (residual) fetch(residual);
  const int64_t fetch_step = strip.fetch_step;
  const float* upcoming = strip.upcoming + index * strip.panel_stride;
  for (int64_t left = strip.turns; left > 0; --left) {
    __builtin_prefetch(upcoming, 0, 2);
    advance(upcoming, fetch_step);
    __builtin_prefetch(upcoming, 0, 2);
    advance(upcoming, fetch_step);
    steps(std::make_integer_sequence<int, kUnrolled>());
  }
  for (int64_t left = strip.single_steps; left > 0; --left) steps(std::make_integer_sequence<int, 1>());

  if constexpr (kWidth == Width::Ragged) {
    float sums[kRows][2 * hn::MaxLanes(Floats())];
    each_row([&](Vec left, Vec right, const float*, int row) HWY_ATTR {
      Whole::store(left, sums[row]);
      Whole::store(right, sums[row] + lanes());
    });
    for (int row = 0; row < kRows; ++row) store_ragged(strip, sums[row], row);
  } else {
    const auto each_sum = [&](auto visit) HWY_ATTR {
      each_row([&](Vec& left, Vec& right, const float*, int row) HWY_ATTR {
        visit(left, row, 0);
        if constexpr (kWidth == Width::Whole) visit(right, row, lanes());
      });
    };
    const auto add = [&](const float* terms) HWY_ATTR {
      each_sum([&](Vec& sum, int row, size_t at)
                   HWY_ATTR { sum = hn::Add(sum, Whole::load(terms + row * c_stride + at)); });
    };
    if (!strip.is_first_block) add(c);
    if (residual) add(residual);
    if (strip.finish.low > -INFINITY)
      each_sum([low = strip.finish.low](Vec& sum, int, size_t) HWY_ATTR { sum = at_least(sum, splat(low)); });
    if (strip.finish.high < INFINITY)
      each_sum([high = strip.finish.high](Vec& sum, int, size_t)
                   HWY_ATTR { sum = at_most(sum, splat(high)); });
    float* to = c;
    each_row([&](Vec left, Vec right, const float*, int) HWY_ATTR {
      Whole::store(left, to);
      if constexpr (kWidth == Width::Whole) Whole::store(right, to + lanes());
      advance(to, c_stride);
    });
  }
}

template <int kRows, Width kWidth>
HWY_NOINLINE HWY_FLATTEN void multiply_strip(const Strip& strip) {
  for (int64_t index = 0; index < strip.panel_count; ++index) multiply_tile<kRows, kWidth>(strip, index);
}

template <Width kWidth>
constexpr void (*kStrips[])(const Strip&) = {nullptr,
                                             multiply_strip<1, kWidth>,
                                             multiply_strip<2, kWidth>,
                                             multiply_strip<3, kWidth>,
                                             multiply_strip<4, kWidth>,
                                             multiply_strip<5, kWidth>,
                                             multiply_strip<6, kWidth>};

/// Some depth of some panels.
struct Block {
  int64_t column;
  int64_t end_column;
  int64_t start;
  int64_t depth;
};

/// Fewer than five rows cannot hide the latency of a multiply-add, so the last strips share what is left.
int64_t strip_rows(int64_t left) {
  constexpr int64_t kSharedRows = 5 * (kTileRows - 1);
  return left > kSharedRows ? kTileRows : divide_up(left, divide_up(left, kTileRows));
}

/// All rows against one block, along the rows of the result, which is the order that memory likes.
void multiply_block(const Gemm& job, const Block& block, const Block& next) {
  const auto width = static_cast<int64_t>(2 * lanes());
  const int64_t whole = (block.end_column - block.column) / width;
  const int64_t edge = block.end_column - block.column - whole * width;
  const Finish finish = block.start + block.depth == job.depth ? job.finish : Finish();
  const float* const next_panels = job.panels + next.column * job.depth + next.start * width;
  const int64_t to_fetch = next.column < job.columns || job.has_more_panels ? next.depth * width : 0;
  // Spread evenly over all strips, since a burst would stall on the memory.
  const int64_t fetches = 2 * (block.depth / kUnrolled);
  const int64_t fetch_step =
      std::min(kLineFloats, divide_up(to_fetch, fetches * divide_up(job.rows, kTileRows) + 1));
  Strip strip{.a = nullptr,
              .a_stride = job.a_stride,
              .panels = nullptr,
              .panel_stride = width * job.depth,
              .panel_count = 0,
              .c = nullptr,
              .c_stride = job.c_stride,
              .turns = block.depth / kUnrolled,
              .single_steps = block.depth % kUnrolled,
              .columns = static_cast<size_t>(edge),
              .is_first_block = block.start == 0,
              .finish = finish,
              .upcoming = nullptr,
              .fetch_step = fetch_step};
  for (int64_t row = 0, fetched = 0; row < job.rows; fetched += fetches * fetch_step) {
    const int64_t rows = strip_rows(job.rows - row);
    strip.a = job.a + row * job.a_stride + block.start;
    const auto run = [&](const auto& strips, int64_t column, int64_t count) HWY_ATTR {
      strip.panels = job.panels + column * job.depth + block.start * width;
      strip.panel_count = count;
      strip.upcoming =
          fetched < to_fetch ? next_panels + (column - block.column) * job.depth + fetched : strip.panels;
      strip.c = job.c + row * job.c_stride + column;
      if (finish.bias) strip.finish.bias = finish.bias + column;
      if (finish.residual) strip.finish.residual = finish.residual + row * job.c_stride + column;
      strips[rows](strip);
    };
    if (whole > 0) run(kStrips<Width::Whole>, block.column, whole);
    if (edge > 0)
      run(2 * edge == width ? kStrips<Width::Half> : kStrips<Width::Ragged>, block.end_column - edge, 1);
    row += rows;
  }
}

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

// In strips of a cache line of each row of the result.
void turn_over(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  const MatrixView turned{nullptr, columns, rows, 1, from_stride};
  for (int64_t row = 0; row < rows; row += kLineFloats) {
    pack_transposed(turned, reinterpret_cast<const std::byte*>(from + row * from_stride),
                    std::min(kLineFloats, rows - row), to + row, to_stride);
  }
}

void multiply(const Gemm& job) {
  // A lone tile reuses nothing, so it reads each panel from end to end.
  const int64_t depth_blocks = job.rows <= kTileRows ? 1 : divide_up(job.depth + 1, kMaxBlockDepth + 1);
  const int64_t depth = round_up<int64_t>(divide_up(job.depth, depth_blocks), kUnrolled);
  const int64_t columns = round_up(kBlockFloats / (depth + 1) + 1, width_of_panels());
  const auto block_at = [&](int64_t column, int64_t start) HWY_ATTR {
    return Block{column, std::min(column + columns, job.columns), start, std::min(depth, job.depth - start)};
  };
  for (Block block = block_at(0, 0); block.column < job.columns;) {
    const bool goes_deeper = block.end_column == job.columns && block.start + depth < job.depth;
    const Block next = goes_deeper
                           ? block_at(0, block.start + depth)
                           : block_at(block.end_column, block.end_column == job.columns ? 0 : block.start);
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
HWY_EXPORT(turn_over);
HWY_EXPORT(multiply);

int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(width_of_panels)(); }
void pack_panels(const MatrixView& matrix, float* panels) { HWY_DYNAMIC_DISPATCH(pack)(matrix, panels); }
void transpose_matrix(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(turn_over)(from, from_stride, rows, columns, to, to_stride);
}
void gemm(const Gemm& job) { HWY_DYNAMIC_DISPATCH(multiply)(job); }

}  // namespace skewline::cpu
#endif
