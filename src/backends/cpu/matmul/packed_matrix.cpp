#include "backends/cpu/matmul/packed_matrix.h"

#include "backends/cpu/matmul/half_weights.h"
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

/// So many floats stay in the second-level cache, beside what they were made from.
constexpr int64_t kFloatsAtOnce = 32768;

constexpr decltype(WeightLayout::format) kFloatPanels{"f32 panels"};
constexpr decltype(WeightLayout::format) kHalfPanels{"f16 panels"};
constexpr decltype(WeightLayout::format) kBFloatPanels{"bf16 panels"};

int64_t columns_at_once(int64_t depth) { return round_up(kFloatsAtOnce / (depth + 1) + 1, panel_width()); }

/// For a few panels of half weights, while they are floats.
float* room_for_panels(int64_t depth) {
  thread_local Buffer room;
  room.reserve(columns_at_once(depth) * depth * sizeof(float));
  return room.as<float>();
}

/// With 0 `taps`, the source is not transposed.
WeightLayout panel_layout(int64_t depth, int64_t columns, int64_t taps, DType kept) {
  return {kept == DType::Float32   ? kFloatPanels
          : kept == DType::Float16 ? kHalfPanels
                                   : kBFloatPanels,
          {depth, columns, panel_width(), taps},
          depth * round_up(columns, panel_width()) * element_size(kept)};
}

/// The rows of the `filters` have all taps for each input, and those of the panels all inputs for each tap.
void pack_by_taps(MatrixView filters, int64_t taps, float* panels) {
  const int64_t width = panel_width();
  const Buffer by_inputs(filters.rows * width * sizeof(float));
  for (int64_t left = filters.columns; left > 0; left -= width) {
    filters.columns = std::min(left, width);
    pack_panels(filters, by_inputs.as<float>());
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t row = tap; row < filters.rows; row += taps)
        panels = std::copy_n(by_inputs.as<float>() + row * width, width, panels);
    }
    filters.data += filters.columns * filters.column_stride * sizeof(float);
  }
}

void pack_in_parallel(const MatrixView& matrix, int64_t taps, DType kept, std::byte* panels,
                      ThreadPool& pool) {
  pool.run_ranges(
      matrix.columns, panel_width() * rows_per_task(matrix.rows * panel_width() / 8),
      [&](int64_t begin, int64_t end, int) {
        // A few panels at a time are still in the cache afterwards, but dense rows are best read in long
        // runs.
        const bool is_whole = kept == DType::Float32 && matrix.column_stride == 1;
        const int64_t step = is_whole ? end - begin : columns_at_once(matrix.rows);
        for (int64_t first = begin; first < end; first += step) {
          MatrixView part = matrix;
          part.data += first * matrix.column_stride * sizeof(float);
          part.columns = std::min(step, end - first);
          std::byte* place = panels + first * matrix.rows * element_size(kept);
          float* packed =
              kept == DType::Float32 ? reinterpret_cast<float*>(place) : room_for_panels(matrix.rows);
          taps > 1 ? pack_by_taps(part, taps, packed) : pack_panels(part, packed);
          for (int64_t column = 0; column < part.columns; column += panel_width())
            flush_dead_weights(packed + column * matrix.rows, matrix.rows * panel_width());
          if (kept != DType::Float32)
            narrow_to_halves(kept, packed, matrix.rows * round_up(part.columns, panel_width()), place);
        }
      });
}

}  // namespace

PackedMatrix::PackedMatrix(const PackedWeight& packed)
    : depth_(packed.layout.parameters[0]),
      columns_(packed.layout.parameters[1]),
      kept_(packed.layout.format == kHalfPanels     ? DType::Float16
            : packed.layout.format == kBFloatPanels ? DType::BFloat16
                                                    : DType::Float32),
      panels_(packed.bytes.get()) {}

void PackedMatrix::add(KernelWeights& weights, const Tensor& matrix, DType kept) {
  const int64_t depth = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  weights.add(matrix, panel_layout(depth, columns, 0, kept), [&](const Tensor& elements, std::byte* panels) {
    pack_in_parallel({elements.bytes().data(), depth, columns, columns, 1}, 1, kept, panels, weights.pool());
  });
}

void PackedMatrix::add_filters(KernelWeights& weights, const Tensor& filters, DType kept) {
  const int64_t columns = filters.shape()[0];
  const int64_t taps = volume(filters.shape(), 2);
  const int64_t depth = taps * filters.shape()[1];
  weights.add(filters, panel_layout(depth, columns, taps, kept),
              [&](const Tensor& elements, std::byte* panels) {
                pack_in_parallel({elements.bytes().data(), depth, columns, 1, depth}, taps, kept, panels,
                                 weights.pool());
              });
}

void PackedMatrix::multiply(const Frame& frame, const Rows& rows, int64_t count, const Epilogue& epilogue,
                            float* result) const {
  for_each_block(frame.pool(), count, [&](const Block& block, int) {
    multiply_block(frame, {rows.first + block.row * rows.stride, rows.stride}, block, epilogue,
                   result + block.row * epilogue.pitch(columns_) + block.column);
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
  const auto multiply_columns = [&](int64_t first, int64_t count, const float* panels, bool has_more) {
    gemm({.a = rows.first + first / panel_width() * rows.step,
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
          .a_step = rows.step});
  };
  if (kept_ == DType::Float32) {
    multiply_columns(0, block.columns, reinterpret_cast<const float*>(panels_) + block.column * depth_,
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
