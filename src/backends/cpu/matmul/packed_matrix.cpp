#include "backends/cpu/matmul/packed_matrix.h"

#include "backends/cpu/matmul/half_weights.h"
#include "backends/cpu/vector/narrow_product.h"
#include "backends/cpu/vector/paired/paired_gemm.h"
#include "ir/dtype.h"

namespace skewline::cpu {
namespace {

/// A block of this many rows stays in the second-level cache while the panels pass it.
constexpr int64_t kMaxBlockRows = 216;
constexpr int64_t kTasksPerThread = 16;
/// Smaller blocks would spend their time on reading the factor that is not split.
constexpr int64_t kLeastBlockRows = 48;
constexpr int64_t kLeastBlockColumns = 48;
constexpr int64_t kMinTaskProducts = 1 << 17;

/// With fewer rows, a product waits for its weights, and pairing gains nothing. A thread that can have so
/// many to itself scales no others.
constexpr int64_t kLeastPairedRows = 60;
/// A worker's copy of its rows stays within the scratch memory that the planner allows it.
constexpr int64_t kMostScaledFloats = 384 << 10;

void share_blocks(ThreadPool& pool, int64_t count, int64_t depth, int64_t columns, bool are_paired,
                  FunctionRef<void(const PackedMatrix::Block&, int)> visit) {
  const int64_t threads = pool.size();
  const int64_t width = panel_width();
  const int64_t panels = divide_up(columns, width);
  const int64_t worthwhile = count * columns / divide_up(kMinTaskProducts, depth + 1);
  const int64_t tasks = std::clamp<int64_t>(worthwhile, 1, threads * kTasksPerThread);
  // As many for each thread, and no smaller than `least` unless a thread would have none.
  const auto share_out = [&](int64_t wanted, int64_t size, int64_t least) {
    return wanted == 1 ? 1 : std::max(threads, std::min(wanted, size / least) / threads * threads);
  };
  // Every task reads whatever is not split, and rows that a thread has written are still in its cache.
  const bool splits_rows = count * (depth + columns) > depth * columns && count >= threads * kTileRows;
  const int64_t most_rows =
      are_paired ? std::clamp(kMostScaledFloats / depth, kLeastPairedRows, kMaxBlockRows) : kMaxBlockRows;
  const int64_t least_row_blocks =
      std::max(divide_up(count, most_rows), are_paired ? std::min(threads, count / kLeastPairedRows) : 1);
  const int64_t row_blocks =
      splits_rows ? std::max(share_out(tasks, count, kLeastBlockRows), least_row_blocks) : least_row_blocks;
  const int64_t least_columns = are_paired ? 2 * kLeastBlockColumns : kLeastBlockColumns;
  const int64_t column_blocks =
      splits_rows ? 1 : std::min(panels, share_out(divide_up(tasks, row_blocks), columns, least_columns));

  pool.run(row_blocks * column_blocks, [&](int64_t task, int worker) {
    const auto row_at = [&](int64_t block) {
      const int64_t nearest = (count * block / row_blocks + kTileRows / 2) / kTileRows * kTileRows;
      return block == row_blocks ? count : std::min(count, nearest);
    };
    const auto column_at = [&](int64_t block) {
      return std::min(columns, panels * block / column_blocks * width);
    };
    const int64_t row = row_at(task / column_blocks);
    const int64_t column = column_at(task % column_blocks);
    const PackedMatrix::Block block{row, row_at(task / column_blocks + 1) - row, column,
                                    column_at(task % column_blocks + 1) - column};
    if (block.rows > 0) visit(block, worker);
  });
}

}  // namespace

PackedMatrix::PackedMatrix(const PackedWeight& packed)
    : depth_(packed.layout.parameters[0]),
      columns_(packed.layout.parameters[1]),
      kept_(packed.layout.format == kHalfPanels     ? DType::Float16
            : packed.layout.format == kBFloatPanels ? DType::BFloat16
                                                    : DType::Float32),
      is_scaled_(packed.layout.format == kScaledPanels),
      panels_(packed.bytes.get()) {}

void PackedMatrix::copy_column(int64_t column, float* out) const {
  const int64_t width = panel_width();
  const float* first = floats() + column / width * width * depth_ + column % width;
  for (int64_t row = 0; row < depth_; ++row) out[row] = first[row * width];
  if (!is_scaled_) return;
  const float scale = *facts_from(column, floats(), depth_, columns_).scales;
  for (int64_t row = 0; row < depth_; ++row) out[row] *= scale;
}

bool PackedMatrix::pairs(int64_t count) const { return is_scaled_ && count >= kLeastPairedRows; }

void PackedMatrix::multiply_share(const Frame& frame, const Rows& rows, int64_t count, const Block& block,
                                  const Epilogue& epilogue, float* result, ScaledRows& scaled,
                                  int worker) const {
  const Rows own{rows.first + block.row * rows.stride, rows.stride};
  result += block.row * epilogue.pitch(columns_) + block.column;
  if (!pairs(count)) return multiply_block(frame, own, block, epilogue, result);
  ScaledCopy& copy = scaled[worker];
  if (copy.row != block.row) copy = {block.row, scale(frame, own, block.rows, worker)};
  multiply_scaled(frame, copy.first, block, epilogue, result);
}

void PackedMatrix::multiply(const Frame& frame, const Rows& rows, int64_t count, const Epilogue& epilogue,
                            float* result) const {
  ScaledRows scaled(pairs(count) ? frame.pool().size() : 0);
  share_blocks(frame.pool(), count, depth_, columns_, pairs(count), [&](const Block& block, int worker) {
    multiply_share(frame, rows, count, block, epilogue, result, scaled, worker);
  });
}

void PackedMatrix::multiply_all(const Frame& frame, const Rows& rows, int64_t count,
                                std::span<const PackedProduct> products) {
  const auto matrix_of = [&](size_t index) { return PackedMatrix(frame.weights()[index]); };
  const int64_t width = panel_width();
  int64_t columns = 0;
  bool are_paired = false;
  for (size_t index = 0; index < products.size(); ++index) {
    columns = round_up(columns, width) + matrix_of(index).columns_;
    are_paired = are_paired || matrix_of(index).pairs(count);
  }
  ScaledRows scaled(are_paired ? frame.pool().size() : 0);
  share_blocks(frame.pool(), count, matrix_of(0).depth_, columns, are_paired,
               [&](const Block& block, int worker) {
                 int64_t start = 0;
                 for (size_t index = 0; const auto& [epilogue, result] : products) {
                   const PackedMatrix matrix = matrix_of(index++);
                   const int64_t first = std::max<int64_t>(block.column - start, 0);
                   const int64_t end = std::min(block.column + block.columns - start, matrix.columns_);
                   if (first < end)
                     matrix.multiply_share(frame, rows, count, {block.row, block.rows, first, end - first},
                                           epilogue, frame.write<float>(result), scaled, worker);
                   start += round_up(matrix.columns_, width);
                 }
               });
}

void PackedMatrix::multiply_rows(const Frame& frame, const float* rows, int64_t first, int64_t count,
                                 const Epilogue& epilogue, float* result, int worker) const {
  const Block block{first, count, 0, columns_};
  if (pairs(count))
    multiply_scaled(frame, scale(frame, {rows, depth_}, count, worker), block, epilogue, result);
  else
    multiply_block(frame, {rows, depth_}, block, epilogue, result);
}

void PackedMatrix::multiply_slice(const float* rows, int64_t start, int64_t depth, const Block& block,
                                  float* result) const {
  const int64_t width = panel_width();
  const int64_t first_element = block.column * depth_ + start * width;
  Gemm job{.a = rows,
           .a_stride = depth,
           .panels = nullptr,
           .c = result,
           .c_stride = block.columns,
           .rows = block.rows,
           .columns = block.columns,
           .depth = depth};
  if (kept_ == DType::Float32) {
    job.panels = floats() + first_element;
    job.panel_depth = depth_;
    if (is_scaled_) job.column_scales = facts_from(block.column, floats(), depth_, columns_).scales;
    gemm(job);
    return;
  }
  float* panel = room_for_panels(depth);
  job.panels = panel;
  for (int64_t first = 0; first < block.columns; first += width, job.c += width) {
    widen_halves(kept_, panels_ + (first_element + first * depth_) * element_size(kept_), depth * width,
                 panel);
    job.columns = std::min(width, block.columns - first);
    gemm(job);
  }
}

const float* PackedMatrix::scale(const Frame& frame, const Rows& rows, int64_t count, int worker) const {
  float* scaled = frame.device().product_scratch(worker, count * scaled_row_floats(depth_));
  scale_rows(rows.first, rows.stride, count, depth_, scaled);
  return scaled;
}

void PackedMatrix::multiply_scaled(const Frame& frame, const float* scaled, const Block& block,
                                   const Epilogue& epilogue, float* result) const {
  const ColumnFacts facts = facts_from(block.column, floats(), depth_, columns_);
  const int64_t offset = block.row * columns_ + block.column;
  paired_gemm({.a = scaled,
               .a_stride = scaled_row_floats(depth_),
               .panels = floats() + block.column * depth_,
               .c = result,
               .c_stride = epilogue.pitch(columns_),
               .rows = block.rows,
               .columns = block.columns,
               .depth = depth_,
               .finish = epilogue.finish(frame, offset, block.column),
               .has_more_panels = block.column + block.columns < columns_,
               .column_scales = facts.scales},
              facts.corrections);
  epilogue.complete(frame, offset, block.rows, block.columns, columns_, result);
}

void PackedMatrix::for_each_block(ThreadPool& pool, int64_t count,
                                  FunctionRef<void(const Block&, int)> visit) const {
  share_blocks(pool, count, depth_, columns_, false, visit);
}

void PackedMatrix::multiply_block(const Frame& frame, const Rows& rows, const Block& block,
                                  const Epilogue& epilogue, float* result) const {
  const int64_t offset = block.row * columns_ + block.column;
  const auto multiply_columns = [&](int64_t first, int64_t count, const float* panels, bool has_more) {
    const Gemm job{
        .a = rows.first + first / panel_width() * rows.step,
        .a_stride = rows.stride,
        .panels = panels,
        .c = result + first,
        .c_stride = epilogue.pitch(columns_),
        .rows = block.rows,
        .columns = count,
        .depth = depth_,
        .finish = epilogue.finish(frame, offset + first, block.column + first),
        .has_more_panels = has_more,
        .runs = rows.runs,
        .a_step = rows.step,
        .column_scales = is_scaled_ ? facts_from(block.column, floats(), depth_, columns_).scales : nullptr};
    // Weights that are widened have the room already.
    const bool may_be_narrow = kept_ == DType::Float32 && !is_scaled_ && count == columns_ && rows.step == 0;
    if (may_be_narrow && is_narrow(columns_, depth_ / std::max<int64_t>(std::ssize(rows.runs), 1)))
      narrow_gemm(job, room_for_panels(depth_));
    else
      gemm(job);
  };
  if (kept_ == DType::Float32) {
    multiply_columns(0, block.columns, floats() + block.column * depth_,
                     block.column + block.columns < columns_);
  } else {
    float* floats = room_for_panels(depth_);
    for (int64_t first = 0, step = columns_at_once(depth_); first < block.columns; first += step) {
      const int64_t count = std::min(step, block.columns - first);
      widen_halves(kept_, panels_ + (block.column + first) * depth_ * element_size(kept_),
                   depth_ * round_up(count, panel_width()), floats);
      multiply_columns(first, count, floats, false);
    }
  }
  epilogue.complete(frame, offset, block.rows, block.columns, columns_, result);
}

}  // namespace skewline::cpu
