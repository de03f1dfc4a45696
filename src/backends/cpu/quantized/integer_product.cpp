#include "backends/cpu/quantized/integer_product.h"

#include <algorithm>

namespace skewline::cpu {
namespace {

/// The sums of this many rows stay in the first-level cache until they are finished. Every tile divides it.
constexpr int64_t kChunkRows = 24;
constexpr int64_t kMaxBlockRows = 10 * kChunkRows;
/// Smaller blocks would spend their time on reading the weights.
constexpr int64_t kLeastBlockRows = 2 * kChunkRows;
constexpr int64_t kTasksPerThread = 12;
constexpr int64_t kMinTaskProducts = 1 << 18;
/// Finishing a sum takes about as long as this many of its products.
constexpr int64_t kProductsPerFinish = 32;

struct Block {
  int64_t group;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t column_end;
};

struct Product {
  const IntegerRows& rows;
  const IntegerMatrix& matrix;
  const std::byte* packed;
  const IntegerEpilogue& epilogue;
  bool has_weight_zeros = epilogue.has_weight_zeros();

  void run(const Block& block) const {
    std::array<const uint8_t*, kMaxBlockRows> starts;
    std::array<int32_t, kMaxBlockRows> row_sums;
    alignas(kCacheLine) std::array<int32_t, kChunkRows * kStripColumns> sums;
    rows.locate(block.group, block.row, std::span(starts).first(block.rows),
                has_weight_zeros ? row_sums.data() : nullptr);
    const MatrixOrder& order = matrix.order();
    for (int64_t column = block.column; column < block.column_end; column += kStripColumns) {
      const IntegerEpilogue::Strip strip = epilogue.strip(
          block.group * order.columns + column, std::min(kStripColumns, order.columns - column),
          matrix.column_sums(packed, block.group, column), order.depth());
      for (int64_t row = 0; row < block.rows; row += kChunkRows) {
        const int64_t count = std::min(kChunkRows, block.rows - row);
        multiply_chunk(block, std::span(starts).subspan(row, count), row, column, strip, sums.data());
        if (has_weight_zeros)
          subtract_weight_zeros(sums.data(), std::span(row_sums).subspan(row, count),
                                strip.weight_zeros.data());
        epilogue.store(strip, sums.data(), block.row + row, count);
      }
    }
  }

  /// While the block's rows pass a strip of weights, the next is fetched at the pace that just gets all of
  /// it.
  void multiply_chunk(const Block& block, std::span<const uint8_t* const> starts, int64_t row, int64_t column,
                      const IntegerEpilogue::Strip& strip, int32_t* sums) const {
    const IntegerMicrokernel& kernel = matrix.kernel();
    IntegerTiles tiles{};
    tiles.rows = starts;
    tiles.segments = rows.segments;
    const bool fetches = column + kStripColumns < matrix.order().columns;
    if (fetches) {
      const int64_t tile_count = std::max<int64_t>(block.rows / kernel.tile_rows, 1);
      tiles.fetch_step = std::min<int64_t>(divide_up(4 * kernel.panel_columns(), tile_count), kCacheLine);
    }
    for (int64_t done = 0; done < strip.columns; done += kernel.panel_columns()) {
      matrix.select_panel(packed, block.group, column + done, tiles);
      tiles.initial = strip.initial.data() + done;
      tiles.sums = sums + done;
      if (fetches)
        tiles.upcoming = tiles.panel + matrix.depth_quads() *
                                           (4 * kStripColumns + row / kernel.tile_rows * tiles.fetch_step);
      kernel.multiply(tiles);
    }
  }
};

}  // namespace

void multiply(const IntegerRows& rows, const IntegerMatrix& matrix, const std::byte* packed,
              const IntegerEpilogue& epilogue, ThreadPool* pool) {
  const MatrixOrder& order = matrix.order();
  const int64_t depth = order.depth();
  const int64_t threads = pool ? pool->size() : 1;
  const int64_t worthwhile =
      rows.count * order.columns / divide_up(kMinTaskProducts, depth + kProductsPerFinish);
  const int64_t tasks =
      threads == 1 ? 1
                   : std::clamp<int64_t>(worthwhile, 1, divide_up(threads * kTasksPerThread, order.groups));
  const int64_t strips = divide_up(order.columns, kStripColumns);
  const int64_t unit = matrix.kernel().tile_rows;
  const int64_t units = divide_up(rows.count, unit);
  // Every task reads whatever is not split, and rows that a thread has written are still in its cache.
  const bool splits_rows =
      strips < threads || rows.count * (order.channels + order.columns) > depth * order.columns;
  int64_t row_blocks = divide_up(units, kMaxBlockRows / unit);
  if (splits_rows && tasks > 1)
    row_blocks = std::min(
        units, round_up(std::max({row_blocks, std::min(tasks, rows.count / kLeastBlockRows)}), threads));
  const int64_t column_blocks = std::min(strips, divide_up(tasks, std::max<int64_t>(row_blocks, 1)));

  const Product product{rows, matrix, packed, epilogue};
  const auto run_block = [&](int64_t task, int) {
    const auto row_at = [&](int64_t block) {
      return std::min(rows.count, units * block / row_blocks * unit);
    };
    const auto column_at = [&](int64_t block) { return strips * block / column_blocks * kStripColumns; };
    const int64_t across = splits_rows ? task % column_blocks : task / row_blocks % column_blocks;
    const int64_t down = splits_rows ? task / column_blocks % row_blocks : task % row_blocks;
    product.run({task / (row_blocks * column_blocks), rows.first + row_at(down),
                 row_at(down + 1) - row_at(down), column_at(across), column_at(across + 1)});
  };
  const int64_t blocks = order.groups * row_blocks * column_blocks;
  if (pool) return pool->run(blocks, run_block);
  for (int64_t task = 0; task < blocks; ++task) run_block(task, 0);
}

void multiply_dense(const uint8_t* codes, int64_t first, int64_t count, const IntegerMatrix& matrix,
                    const std::byte* packed, const IntegerEpilogue& epilogue, ThreadPool* pool) {
  static constexpr std::array<int64_t, 1> kOneSegment{0};
  const int64_t depth = matrix.order().depth();
  const auto locate = [&](int64_t, int64_t row, std::span<const uint8_t*> starts, int32_t* sums) {
    const uint8_t* start = codes + (row - first) * depth;
    if (sums) sum_runs(start, std::ssize(starts), depth, sums);
    for (const uint8_t*& each : starts) each = std::exchange(start, start + depth);
  };
  multiply({first, count, kOneSegment, locate}, matrix, packed, epilogue, pool);
}

}  // namespace skewline::cpu
