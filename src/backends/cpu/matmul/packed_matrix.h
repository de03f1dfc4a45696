#pragma once

#include "backends/cpu/elementwise/epilogue.h"
#include "backends/cpu/vector/gemm.h"

namespace skewline::cpu {

/// A constant right factor, packed once into the panels that `gemm` reads.
class PackedMatrix {
 public:
  /// `weights` holds a matrix of [depth, columns], or with `is_transposed` one of [columns, depth].
  PackedMatrix(const Tensor& weights, int64_t depth, int64_t columns, bool is_transposed, ThreadPool& pool);

  /// The same, shared with every kernel that packs these weights so.
  static std::shared_ptr<const PackedMatrix> of(const Tensor& weights, int64_t depth, int64_t columns,
                                                bool is_transposed, ThreadPool& pool);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

  /// result = epilogue(rows * weights) for `count` dense rows, on all threads.
  void multiply(const Frame& frame, const float* rows, int64_t count, const Epilogue& epilogue,
                float* result) const;

  struct Block {
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };
  /// The same for one block of the result, on the calling thread. `rows` and `result` start where the block
  /// does.
  void multiply_block(const Frame& frame, const float* rows, const Block& block, const Epilogue& epilogue,
                      float* result) const;

 private:
  int64_t depth_;
  int64_t columns_;
  Buffer panels_;
};

}  // namespace skewline::cpu
