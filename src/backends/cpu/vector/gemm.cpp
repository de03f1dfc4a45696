#include "backends/cpu/vector/gemm.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/memory.h"
#include "device/caches.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLineFloats = kCacheLine / sizeof(float);
constexpr int64_t kMaxBlockDepth = 1024;
constexpr int64_t kLeastBlockFloats = 32768;
static_assert(kTileRows % kMicrokernel.rows == 0);

/// By the number of rows, less one.
template <int kVectors>
constexpr auto kStrips = []<int... kRow>(std::integer_sequence<int, kRow...>) {
  return std::array{multiply_strip<kRow + 1, kVectors>...};
}(std::make_integer_sequence<int, kMicrokernel.rows>());

int64_t width() { return static_cast<int64_t>(2 * lanes()); }

/// Some depth of some panels. The depth is whole runs, or a piece of one.
struct Block {
  int64_t column;
  int64_t end_column;
  int64_t start;
  int64_t depth;
};

/// Few rows cannot hide the latency of a multiply-add, so the last strips share what is left.
int64_t strip_rows(int64_t left) {
  constexpr int64_t kRows = kMicrokernel.rows;
  return left > 5 * (kRows - 1) ? kRows : divide_up(left, divide_up(left, kRows));
}

/// All rows against one block, along the rows of the result, which is the order that memory likes.
void multiply_block(const Gemm& job, int64_t run_length, const Block& block, const Block& next) {
  const int64_t whole = (block.end_column - block.column) / width();
  const int64_t edge = block.end_column - block.column - whole * width();
  const Finish finish = block.start + block.depth == job.depth ? job.finish : Finish();
  const int64_t length = std::min(run_length, block.depth);
  Strip strip{};
  strip.a_stride = job.a_stride;
  strip.runs = &job.runs[block.start / run_length];
  strip.run_count = divide_up(block.depth, run_length);
  strip.turns = length / kMicrokernel.unrolled;
  strip.single_steps = length % kMicrokernel.unrolled;
  strip.a_step = job.a_step;
  strip.panel_stride = width() * job.panel_depth;
  strip.c_stride = job.c_stride;
  strip.is_first_block = block.start == 0;
  strip.finish = finish;

  // The next block is fetched evenly over all strips, since a burst would stall on the memory.
  const float* const next_panels = job.panels + next.column * job.panel_depth + next.start * width();
  const int64_t to_fetch = next.column < job.columns || job.has_more_panels ? next.depth * width() : 0;
  const int64_t fetches = kMicrokernel.fetches * strip.turns * strip.run_count;
  const int64_t weight_step = std::min(
      kLineFloats, divide_up(to_fetch, fetches * divide_up<int64_t>(job.rows, kMicrokernel.rows) + 1));
  // With no weights to come, it is the rows of the next strip that are far away.
  const int64_t row_step = std::min(
      kLineFloats, divide_up(kMicrokernel.rows * job.a_stride, fetches * (whole + (edge > 0 ? 1 : 0)) + 1));
  strip.fetch_step = to_fetch > 0 ? weight_step : row_step;
  strip.fetch_stride = to_fetch > 0 ? strip.panel_stride : fetches * row_step;

  for (int64_t row = 0, fetched = 0; row < job.rows; fetched += fetches * weight_step) {
    const int64_t rows = strip_rows(job.rows - row);
    const float* const a = job.a + row * job.a_stride + block.start % run_length;
    const float* const upcoming = to_fetch == 0        ? a + job.runs.back() + rows * job.a_stride
                                  : fetched < to_fetch ? next_panels + fetched
                                                       : next_panels;
    const auto run = [&](int64_t first_panel, int64_t count, int64_t columns) HWY_ATTR {
      const int64_t column = block.column + first_panel * width();
      strip.a = a + column / width() * job.a_step;
      strip.panels = job.panels + column * job.panel_depth + block.start * width();
      strip.panel_count = count;
      strip.last_columns = (columns - 1) % lanes() + 1;
      strip.upcoming = upcoming + first_panel * strip.fetch_stride;
      strip.c = job.c + row * job.c_stride + column;
      if (job.column_scales) strip.scales = job.column_scales + column;
      if (finish.bias) strip.finish.bias = finish.bias + column;
      if (finish.residual) strip.finish.residual = finish.residual + row * job.c_stride + column;
      (2 * columns > width() ? kStrips<2> : kStrips<1>)[rows - 1](strip);
    };
    if (whole > 0) run(0, whole, width());
    if (edge > 0) run(whole, 1, edge);
    row += rows;
  }
}

/// Blocks of equal depth, none deeper than `most`.
int64_t block_depth(int64_t depth, int64_t run_length, int64_t most) {
  const int64_t unit = run_length > most ? kMicrokernel.unrolled : run_length;
  const int64_t units = divide_up(run_length > most ? run_length : depth, unit);
  return units == 0 ? 0 : unit * divide_up(units, divide_up(units, most / unit));
}

}  // namespace

void multiply(const Gemm& arguments) {
  static constexpr std::array<int64_t, 1> kDense{0};
  Gemm job = arguments;
  if (job.runs.empty()) job.runs = kDense;
  if (job.panel_depth == 0) job.panel_depth = job.depth;
  const int64_t run_length = std::max<int64_t>(job.depth / std::ssize(job.runs), 1);
  // A lone tile reuses nothing, so it reads each panel from end to end.
  const int64_t depth =
      job.rows <= kMicrokernel.rows ? job.depth : block_depth(job.depth, run_length, kMaxBlockDepth);
  // A block of weights stays in the second-level cache while the rows pass it, beside the next block.
  const int64_t block_floats =
      std::max(kLeastBlockFloats, second_level_floats() / 8) / kMicrokernel.block_parts;
  const int64_t columns = round_up(block_floats / (depth + 1) + 1, width());
  const auto block_at = [&](int64_t column, int64_t start) HWY_ATTR {
    const int64_t end = depth < run_length ? (start / run_length + 1) * run_length : job.depth;
    return Block{column, std::min(column + columns, job.columns), start,
                 std::min({depth, end - start, job.depth})};
  };
  for (Block block = block_at(0, 0); block.column < job.columns;) {
    const bool ends_row = block.end_column == job.columns;
    const Block next = ends_row && block.start + block.depth < job.depth
                           ? block_at(0, block.start + block.depth)
                           : block_at(block.end_column, ends_row ? 0 : block.start);
    multiply_block(job, run_length, block, next);
    block = next;
  }
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(multiply);

void gemm(const Gemm& job) { HWY_DYNAMIC_DISPATCH(multiply)(job); }

}  // namespace skewline::cpu
#endif
