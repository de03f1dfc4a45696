#include "backends/cpu/packed_weights.h"

#include "backends/cpu/shared_packing.h"

namespace skewline::cpu {
namespace {

/// A block of this many rows stays in the second-level cache while the panels pass it.
constexpr int64_t kMaxBlockRows = 216;
constexpr int64_t kTasksPerThread = 4;
constexpr int64_t kMinTaskProducts = 1 << 17;

}  // namespace

PackedWeights::PackedWeights(const Tensor& weights, int64_t depth, int64_t columns, bool is_transposed,
                             ThreadPool& pool)
    : depth_(depth), columns_(columns), panels_(depth * round_up(columns, panel_width()) * sizeof(float)) {
  const Tensor source = TensorStorage::transient(weights);
  const int64_t column_stride = is_transposed ? depth : 1;
  pool.run_ranges(columns, panel_width() * rows_per_task(depth * panel_width() / 8),
                  [&](int64_t begin, int64_t end, int) {
                    pack_panels({source.bytes().data() + begin * column_stride * sizeof(float), depth,
                                 end - begin, is_transposed ? 1 : columns, column_stride},
                                panels_.as<float>() + begin * depth);
                  });
  TensorStorage::release_pages(source);
}

std::shared_ptr<const PackedWeights> PackedWeights::of(const Tensor& weights, int64_t depth, int64_t columns,
                                                       bool is_transposed, ThreadPool& pool) {
  return shared_packing<PackedWeights>(weights, is_transposed ? "transposed panels" : "panels", [&] {
    return std::make_shared<const PackedWeights>(weights, depth, columns, is_transposed, pool);
  });
}

void PackedWeights::multiply(const Frame& frame, const float* rows, int64_t count, const Epilogue& epilogue,
                             float* result) const {
  const int64_t threads = frame.pool().size();
  const int64_t worthwhile = count * columns_ / divide_up(kMinTaskProducts, depth_ + 1);
  const int64_t tasks = threads == 1 ? 1 : std::clamp<int64_t>(worthwhile, 1, threads * kTasksPerThread);
  // Whichever factor is not split is read by every task, so the larger one is split.
  const int64_t row_blocks = std::max(divide_up(count, kMaxBlockRows), count > columns_ ? tasks : 1);
  const int64_t block_rows = round_up(divide_up(count, row_blocks), kTileRows);
  const int64_t block_columns = round_up(divide_up(columns_, divide_up(tasks, row_blocks)), panel_width());
  const int64_t column_blocks = divide_up(columns_, block_columns);
  frame.pool().run(divide_up(count, block_rows) * column_blocks, [&](int64_t task, int) {
    const int64_t row = task / column_blocks * block_rows;
    const int64_t column = task % column_blocks * block_columns;
    const int64_t offset = row * columns_ + column;
    const Gemm job{.a = rows + row * depth_,
                   .a_stride = depth_,
                   .panels = panels_.as<float>() + column * depth_,
                   .c = result + offset,
                   .c_stride = columns_,
                   .rows = std::min(block_rows, count - row),
                   .columns = std::min(block_columns, columns_ - column),
                   .depth = depth_,
                   .finish = epilogue.finish(frame, offset, column)};
    gemm(job);
    epilogue.complete(frame, offset, job.rows, job.columns, columns_, result);
  });
}

}  // namespace skewline::cpu
