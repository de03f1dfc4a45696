#pragma once

#include "backends/cpu/quantized/product/integer_epilogue.h"
#include "backends/cpu/quantized/product/integer_matrix.h"

namespace skewline::cpu {

/// How many bytes may be read past rows that are gathered, or whose segments are not whole quads.
inline constexpr int64_t kRowSlack = 32;

/// The left factor of an integer product. Its rows are read where they lie, so a convolution unfolds nothing.
struct IntegerRows {
  /// Fills in the start of some rows, from `first` on, and unless `sums` is null the sum of each one's codes.
  using Locate =
      FunctionRef<void(int64_t group, int64_t first, std::span<const uint8_t*> starts, int32_t* sums)>;

  int64_t first;
  int64_t count;
  /// The offsets of a row's segments from its start.
  std::span<const int64_t> segments;
  Locate locate;
  /// If it is not 0, the segments have this many bytes, at most kRowSlack. They are then copied together, and
  /// the matrix has one segment.
  int64_t gathered_bytes = 0;
};

/// All threads of a device, or one of its workers alone. A product uses their scratch memory.
struct Workers {
  Device& device;
  std::optional<int> only_worker{};
};

/// The one integer product: it shares out blocks, runs the microkernel and finishes its sums.
void multiply(const IntegerRows& rows, const IntegerMatrix& matrix, const std::byte* packed,
              const IntegerEpilogue& epilogue, const Workers& workers);

/// The same for `count` rows that follow each other, of which the first gives row `first` of the result.
void multiply_dense(const uint8_t* codes, int64_t first, int64_t count, const IntegerMatrix& matrix,
                    const std::byte* packed, const IntegerEpilogue& epilogue, const Workers& workers);

Kernel load_quantized_matmul(const ProductForm& form, KernelWeights& weights);
Kernel load_quantized_conv(const ProductForm& form, KernelWeights& weights);
/// Empty unless the convolution is depthwise, with constant weights.
Kernel load_quantized_depthwise(const ProductForm& form, KernelWeights& weights);

/// For Microsoft's DynamicQuantizeLSTM.
bool is_quantized_lstm(const Node& node);
Kernel load_quantized_lstm(Node& node, KernelWeights& weights);

}  // namespace skewline::cpu
