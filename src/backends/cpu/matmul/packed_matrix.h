#pragma once

#include "backends/cpu/elementwise/epilogue.h"
#include "backends/cpu/matmul/panel_packing.h"

namespace skewline::cpu {

/// What becomes of the product with one of a node's packed weights.
struct PackedProduct {
  Epilogue epilogue;
  Slot result;
};

/// A view of a constant right factor that `pack_matrix` or `pack_filters` has packed.
class PackedMatrix {
 public:
  explicit PackedMatrix(const PackedWeight& packed);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

  /// A matrix of the same layout, with other elements.
  PackedMatrix with_panels(const float* panels) const {
    PackedMatrix other = *this;
    other.panels_ = reinterpret_cast<const std::byte*>(panels);
    return other;
  }

  /// Of a matrix that is kept as float32.
  void copy_column(int64_t column, float* out) const;

  struct Block {
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };
  /// Shares a result of `count` rows out among the threads.
  void for_each_block(ThreadPool& pool, int64_t count,
                      FunctionRef<void(const Block&, int worker)> visit) const;

  /// The left factor, as `Gemm` describes it.
  struct Rows {
    const float* first;
    int64_t stride;
    std::span<const int64_t> runs{};
    int64_t step = 0;
  };
  /// result = epilogue(rows * weights) for `count` rows, on all threads.
  void multiply(const Frame& frame, const Rows& rows, int64_t count, const Epilogue& epilogue,
                float* result) const;
  /// The same for each of the node's packed weights in turn, as one product with all their columns. The
  /// threads then meet once, and rows are scaled once.
  static void multiply_all(const Frame& frame, const Rows& rows, int64_t count,
                           std::span<const PackedProduct> products);

  /// Computes one block of the result, on the calling thread. `rows` and `result` start where the block does.
  void multiply_block(const Frame& frame, const Rows& rows, const Block& block, const Epilogue& epilogue,
                      float* result) const;
  /// The same for all columns of `count` dense rows, of which the first is row `first` of the result.
  void multiply_rows(const Frame& frame, const float* rows, int64_t first, int64_t count,
                     const Epilogue& epilogue, float* result, int worker) const;
  /// The bare product of dense rows with `depth` of the weights' rows, from row `start` on. `rows` and the
  /// dense `result` start where the block does.
  void multiply_slice(const float* rows, int64_t start, int64_t depth, const Block& block,
                      float* result) const;

 private:
  /// Each worker scales its own copy of the rows, since another core's cache may be as far away as memory.
  struct ScaledCopy {
    int64_t row = -1;
    const float* first = nullptr;
  };
  using ScaledRows = std::vector<ScaledCopy>;

  const float* floats() const { return reinterpret_cast<const float*>(panels_); }
  bool pairs(int64_t count) const;
  const float* scale(const Frame& frame, const Rows& rows, int64_t count, int worker) const;
  /// As `multiply_block`, but `rows` and `result` start where the whole product's do.
  void multiply_share(const Frame& frame, const Rows& rows, int64_t count, const Block& block,
                      const Epilogue& epilogue, float* result, ScaledRows& scaled, int worker) const;
  void multiply_scaled(const Frame& frame, const float* scaled, const Block& block, const Epilogue& epilogue,
                       float* result) const;

  int64_t depth_;
  int64_t columns_;
  DType kept_;
  bool is_scaled_;
  const std::byte* panels_;
};

}  // namespace skewline::cpu
