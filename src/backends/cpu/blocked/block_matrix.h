#pragma once

#include "backends/cpu/blocked/block_tiles.h"
#include "backends/cpu/elementwise/epilogue.h"

namespace skewline::cpu {

/// The inputs of MatMulNBits.
struct BlockSlot {
  static constexpr size_t kData = 0;
  static constexpr size_t kCodes = 1;
  static constexpr size_t kScales = 2;
  static constexpr size_t kZeros = 3;
  static constexpr size_t kGroups = 4;
  static constexpr size_t kBias = 5;
};

/// A constant right factor that is quantized in blocks. Its codes, scales and zeros are packed apart, since a
/// store knows each by its own tensor.
class BlockMatrix {
 public:
  /// `zeros` may be null.
  BlockMatrix(int64_t bits, int64_t block, int64_t depth, int64_t columns, const Value* zeros);

  /// The tensors are laid out as those of MatMulNBits.
  void add(KernelWeights& weights, const Value* codes, const Value* scales, const Value* zeros) const;

  /// result = epilogue(rows * weights) for `count` dense rows, on all threads. With `rounds_rows`, those are
  /// quantized to 8 bits first.
  void multiply(const Frame& frame, const float* rows, int64_t count, bool rounds_rows,
                const Epilogue& epilogue, float* result) const;

  /// Dequantizes the weights of one column.
  void read_column(const KernelWeights& weights, int64_t column, float* reals) const;

  int64_t depth() const { return format_.depth; }
  int64_t columns() const { return columns_; }

 private:
  /// The panel that starts at this column.
  BlockPanel panel_at(const KernelWeights& weights, int64_t column) const;

  BlockFormat format_;
  int64_t columns_;
};

}  // namespace skewline::cpu
