#include "backends/cpu/matmul/packed_matrix.h"

#include "backends/cpu/movement/strided_copy.h"

namespace skewline::cpu {
namespace {

/// A block of this many rows stays in the second-level cache while the panels pass it.
constexpr int64_t kMaxBlockRows = 216;
constexpr int64_t kTasksPerThread = 16;
/// Smaller blocks would spend their time on reading the factor that is not split.
constexpr int64_t kLeastBlockRows = 48;
constexpr int64_t kLeastBlockColumns = 48;
constexpr int64_t kMinTaskProducts = 1 << 17;

/// With 0 `taps`, the source is not transposed.
WeightLayout panel_layout(int64_t depth, int64_t columns, int64_t taps) {
  return {{"f32 panels"},
          {depth, columns, panel_width(), taps},
          depth * round_up(columns, panel_width()) * sizeof(float)};
}

void pack_in_parallel(const MatrixView& matrix, std::byte* panels, ThreadPool& pool) {
  pool.run_ranges(matrix.columns, panel_width() * rows_per_task(matrix.rows * panel_width() / 8),
                  [&](int64_t begin, int64_t end, int) {
                    // A few panels at a time, which are then still in the cache.
                    constexpr int64_t kFloatsPerTask = 65536;
                    const int64_t step = round_up(kFloatsPerTask / (matrix.rows + 1) + 1, panel_width());
                    for (int64_t first = begin; first < end; first += step) {
                      MatrixView part = matrix;
                      part.data += first * matrix.column_stride * sizeof(float);
                      part.columns = std::min(step, end - first);
                      float* packed = reinterpret_cast<float*>(panels) + first * matrix.rows;
                      pack_panels(part, packed);
                      for (int64_t column = 0; column < part.columns; column += panel_width())
                        flush_dead_weights(packed + column * matrix.rows, matrix.rows * panel_width());
                    }
                  });
}

}  // namespace

void PackedMatrix::add(KernelWeights& weights, const Tensor& matrix) {
  const int64_t depth = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  weights.add(matrix, panel_layout(depth, columns, 0), [&](const Tensor& elements, std::byte* panels) {
    pack_in_parallel({elements.bytes().data(), depth, columns, columns, 1}, panels, weights.pool());
  });
}

void PackedMatrix::add_filters(KernelWeights& weights, const Tensor& filters) {
  const int64_t columns = filters.shape()[0];
  const int64_t taps = volume(filters.shape(), 2);
  const int64_t depth = taps * filters.shape()[1];
  weights.add(filters, panel_layout(depth, columns, taps), [&](const Tensor& elements, std::byte* panels) {
    Tensor by_taps = elements;
    if (taps > 1) {
      const Sizes sizes{columns, taps, filters.shape()[1]};
      by_taps = Tensor(DType::Float32, sizes);
      StridedCopy(sizes, {{depth, 1, taps}}, {dense_strides(sizes)}, sizeof(float))
          .run(elements.bytes().data(), by_taps.mutable_bytes().data(), weights.pool());
      TensorStorage::release_pages(elements);
    }
    pack_in_parallel({by_taps.bytes().data(), depth, columns, 1, depth}, panels, weights.pool());
  });
}

void PackedMatrix::multiply(const Frame& frame, const float* rows, int64_t count, const Epilogue& epilogue,
                            float* result) const {
  for_each_block(frame.pool(), count, [&](const Block& block, int) {
    multiply_block(frame, rows + block.row * depth_, block, epilogue,
                   result + block.row * columns_ + block.column);
  });
}

void PackedMatrix::for_each_block(ThreadPool& pool, int64_t count,
                                  FunctionRef<void(const Block&, int)> visit) const {
  const int64_t threads = pool.size();
  const int64_t width = panel_width();
  const int64_t panels = divide_up(columns_, width);
  const int64_t worthwhile = count * columns_ / divide_up(kMinTaskProducts, depth_ + 1);
  const int64_t tasks = std::clamp<int64_t>(worthwhile, 1, threads * kTasksPerThread);
  // As many for each thread, and no smaller than `least` unless a thread would have none.
  const auto share_out = [&](int64_t wanted, int64_t size, int64_t least) {
    return wanted == 1 ? 1 : std::max(threads, std::min(wanted, size / least) / threads * threads);
  };
  // Every task reads whatever is not split, and rows that a thread has written are still in its cache.
  const bool splits_rows = count * (depth_ + columns_) > depth_ * columns_ && count >= threads * kTileRows;
  const int64_t least_row_blocks = divide_up(count, kMaxBlockRows);
  const int64_t row_blocks =
      splits_rows ? std::max(share_out(tasks, count, kLeastBlockRows), least_row_blocks) : least_row_blocks;
  const int64_t column_blocks =
      splits_rows ? 1
                  : std::min(panels, share_out(divide_up(tasks, row_blocks), columns_, kLeastBlockColumns));

  pool.run(row_blocks * column_blocks, [&](int64_t task, int worker) {
    const auto row_at = [&](int64_t block) {
      const int64_t nearest = (count * block / row_blocks + kTileRows / 2) / kTileRows * kTileRows;
      return block == row_blocks ? count : std::min(count, nearest);
    };
    const auto column_at = [&](int64_t block) {
      return std::min(columns_, panels * block / column_blocks * width);
    };
    const int64_t row = row_at(task / column_blocks);
    const int64_t column = column_at(task % column_blocks);
    const Block block{row, row_at(task / column_blocks + 1) - row, column,
                      column_at(task % column_blocks + 1) - column};
    if (block.rows > 0) visit(block, worker);
  });
}

void PackedMatrix::multiply_block(const Frame& frame, const Rows& rows, const Block& block,
                                  const Epilogue& epilogue, float* result) const {
  const int64_t offset = block.row * columns_ + block.column;
  gemm({.a = rows.first,
        .a_stride = rows.stride,
        .panels = panels_ + block.column * depth_,
        .c = result,
        .c_stride = columns_,
        .rows = block.rows,
        .columns = block.columns,
        .depth = depth_,
        .finish = epilogue.finish(frame, offset, block.column),
        .has_more_panels = block.column + block.columns < columns_,
        .runs = rows.runs});
  epilogue.complete(frame, offset, block.rows, block.columns, columns_, result);
}

}  // namespace skewline::cpu
