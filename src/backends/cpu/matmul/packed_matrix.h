#pragma once

#include "backends/cpu/elementwise/epilogue.h"
#include "backends/cpu/vector/gemm.h"

namespace skewline::cpu {

/// A view of a constant right factor that is packed into the panels that `gemm` reads.
class PackedMatrix {
 public:
  /// `matrix` is of [depth, columns]. Its floats are `kept` as that type, which must hold them.
  static void add(KernelWeights& weights, const Tensor& matrix, DType kept);
  /// `filters` is of [columns, inputs, taps...]. The depth goes through all inputs for each tap, so without
  /// taps this packs a transposed matrix.
  static void add_filters(KernelWeights& weights, const Tensor& filters, DType kept);

  explicit PackedMatrix(const PackedWeight& packed);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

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

  /// Computes one block of the result, on the calling thread. `rows` and `result` start where the block does.
  void multiply_block(const Frame& frame, const Rows& rows, const Block& block, const Epilogue& epilogue,
                      float* result) const;
  void multiply_block(const Frame& frame, const float* dense_rows, const Block& block,
                      const Epilogue& epilogue, float* result) const {
    multiply_block(frame, {dense_rows, depth_}, block, epilogue, result);
  }

 private:
  int64_t depth_;
  int64_t columns_;
  DType kept_;
  const std::byte* panels_;
};

}  // namespace skewline::cpu
