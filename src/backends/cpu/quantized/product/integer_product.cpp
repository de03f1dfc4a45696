#include "backends/cpu/quantized/product/integer_product.h"

#include <algorithm>
#include <cstring>

namespace skewline::cpu {
namespace {

/// The sums of this many rows stay in the first-level cache until they are finished. Every tile divides it.
constexpr int64_t kChunkRows = 48;
constexpr int64_t kMaxBlockRows = 5 * kChunkRows;
/// Smaller blocks would spend their time on reading the weights.
constexpr int64_t kLeastBlockRows = kChunkRows;
/// For fewer, narrow runs save less than it takes to centre them.
constexpr int64_t kLeastCentredRows = 6;
constexpr int64_t kTasksPerThread = 12;
constexpr int64_t kMinTaskProducts = 1 << 18;
/// Finishing a sum takes about as long as this many of its products.
constexpr int64_t kProductsPerFinish = 32;
constexpr std::array<int64_t, 1> kOneSegment{0};

struct Block {
  int64_t group;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t column_end;
};

struct Product {
  /// A panel has at least 16 columns.
  using Panels = std::array<IntegerTiles, kStripColumns / 16>;

  const IntegerRows& rows;
  const IntegerMatrix& matrix;
  const std::byte* packed;
  const IntegerEpilogue& epilogue;
  Device& device;
  bool has_weight_zeros = epilogue.has_weight_zeros(IntegerMatrix::shift(packed));

  void run(const Block& block, int worker) const {
    std::array<const uint8_t*, kMaxBlockRows> starts;
    std::array<int32_t, kMaxBlockRows> row_sums;
    alignas(kCacheLine) std::array<int32_t, kChunkRows * kStripColumns> sums;
    rows.locate(block.group, block.row, std::span(starts).first(block.rows),
                has_weight_zeros ? row_sums.data() : nullptr);
    const MatrixOrder& order = matrix.order();
    const IntegerMicrokernel& kernel = matrix.kernel();
    const int64_t offset_count = block.rows < kLeastCentredRows ? 0 : 2 * kStripColumns * matrix.windows();
    const int64_t copied = rows.gathered_bytes == 0 ? 0 : block.rows * 4 * order.quads() + kRowSlack;
    auto* scratch = device.scratch<int16_t>(worker, offset_count + divide_up<int64_t>(copied, 2));
    int16_t* offsets = offset_count > 0 ? scratch : nullptr;
    if (copied > 0)
      gather(std::span(starts).first(block.rows), reinterpret_cast<uint8_t*>(scratch + offset_count));
    Panels room;
    for (int64_t column = block.column; column < block.column_end; column += kStripColumns) {
      IntegerEpilogue::Strip strip = epilogue.strip(
          block.group * order.columns + column, std::min(kStripColumns, order.columns - column),
          matrix.column_sums(packed, block.group, column), order.depth(), IntegerMatrix::shift(packed));
      const std::span panels(room.data(), divide_up(strip.columns, kernel.panel_columns()));
      for (int64_t done = 0; IntegerTiles& tiles : panels) {
        tiles = panel_at(block, column + done);
        tiles.initial = strip.initial.data() + done;
        tiles.sums = sums.data() + done;
        if (offsets) {
          int16_t* own = offsets + 2 * done * matrix.windows();
          kernel.centre(tiles, own, strip.initial.data() + done);
          tiles.offsets = own;
        }
        done += kernel.panel_columns();
      }
      for (int64_t row = 0; row < block.rows; row += kChunkRows) {
        const int64_t count = std::min(kChunkRows, block.rows - row);
        multiply_chunk(panels, std::span(starts).subspan(row, count));
        if (has_weight_zeros)
          subtract_weight_zeros(sums.data(), std::span(row_sums).subspan(row, count),
                                strip.weight_zeros.data());
        epilogue.store(strip, sums.data(), block.row + row, count);
      }
    }
  }

  void gather(std::span<const uint8_t*> starts, uint8_t* copy) const {
    const std::span segments = rows.segments;
    const int64_t length = rows.gathered_bytes;
    const int64_t stride = 4 * matrix.order().quads();
    for (const uint8_t*& start : starts) {
      const uint8_t* source = std::exchange(start, copy);
      // The next segment overwrites what is copied too much.
      for (uint8_t* to = copy; const int64_t segment : segments)
        std::memcpy(std::exchange(to, to + length), source + segment, kRowSlack);
      copy += stride;
    }
  }

  /// While the block's rows pass a panel, its fellow in the next strip is fetched at the pace that just gets
  /// all of it.
  IntegerTiles panel_at(const Block& block, int64_t column) const {
    const IntegerMicrokernel& kernel = matrix.kernel();
    IntegerTiles tiles = matrix.panel(packed, block.group, column);
    tiles.segments = rows.gathered_bytes == 0 ? rows.segments : kOneSegment;
    if (column + kStripColumns < matrix.order().columns) {
      const int64_t tile_count = std::max<int64_t>(block.rows / kernel.tile_rows, 1);
      tiles.fetch_step = std::min<int64_t>(divide_up(4 * kernel.panel_columns(), tile_count), kCacheLine);
      tiles.upcoming = tiles.panel + 4 * kStripColumns * matrix.depth_quads();
    }
    return tiles;
  }

  void multiply_chunk(std::span<IntegerTiles> panels, std::span<const uint8_t* const> starts) const {
    const int64_t quads = kChunkRows / matrix.kernel().tile_rows * matrix.depth_quads();
    for (IntegerTiles& tiles : panels) {
      tiles.rows = starts;
      matrix.kernel().multiply(tiles);
      if (tiles.upcoming) tiles.upcoming += quads * tiles.fetch_step;
    }
  }
};

}  // namespace

void multiply(const IntegerRows& rows, const IntegerMatrix& matrix, const std::byte* packed,
              const IntegerEpilogue& epilogue, const Workers& workers) {
  const MatrixOrder& order = matrix.order();
  const int64_t depth = order.depth();
  const int64_t threads = workers.only_worker ? 1 : workers.device.pool().size();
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
  // With few strips, a slow thread would hold up the others.
  if (!splits_rows)
    row_blocks = std::max(row_blocks, std::min(divide_up(tasks / 2, strips), rows.count / kLeastBlockRows));
  const int64_t column_blocks = std::min(strips, divide_up(tasks, std::max<int64_t>(row_blocks, 1)));

  const Product product{rows, matrix, packed, epilogue, workers.device};
  const auto run_block = [&](int64_t task, int worker) {
    const auto row_at = [&](int64_t block) {
      return std::min(rows.count, units * block / row_blocks * unit);
    };
    const auto column_at = [&](int64_t block) { return strips * block / column_blocks * kStripColumns; };
    const int64_t across = splits_rows ? task % column_blocks : task / row_blocks % column_blocks;
    const int64_t down = splits_rows ? task / column_blocks % row_blocks : task % row_blocks;
    product.run({task / (row_blocks * column_blocks), rows.first + row_at(down),
                 row_at(down + 1) - row_at(down), column_at(across), column_at(across + 1)},
                worker);
  };
  const int64_t blocks = order.groups * row_blocks * column_blocks;
  if (!workers.only_worker) return workers.device.pool().run(blocks, run_block);
  for (int64_t task = 0; task < blocks; ++task) run_block(task, *workers.only_worker);
}

void multiply_dense(const uint8_t* codes, int64_t first, int64_t count, const IntegerMatrix& matrix,
                    const std::byte* packed, const IntegerEpilogue& epilogue, const Workers& workers) {
  const int64_t depth = matrix.order().depth();
  const auto locate = [&](int64_t, int64_t row, std::span<const uint8_t*> starts, int32_t* sums) {
    const uint8_t* start = codes + (row - first) * depth;
    if (sums) sum_runs(start, std::ssize(starts), depth, sums);
    for (const uint8_t*& each : starts) each = std::exchange(start, start + depth);
  };
  multiply({first, count, kOneSegment, locate}, matrix, packed, epilogue, workers);
}

}  // namespace skewline::cpu
