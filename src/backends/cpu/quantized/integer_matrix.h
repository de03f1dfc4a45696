#pragma once

#include "backends/cpu/kernels/kernel_weights.h"
#include "backends/cpu/vector/integer_tiles.h"

namespace skewline::cpu {

/// How weights of int8 or uint8 lie in their tensor, and in which order a product reads them.
struct MatrixOrder {
  /// Each group has `columns` columns of its own.
  int64_t groups = 1;
  int64_t columns = 0;
  /// The depth is a run of channels for each tap. The tensor is [groups * columns, channels, taps].
  int64_t channels = 0;
  int64_t taps = 1;
  /// The taps fall into this many segments, each of which is padded to whole quads.
  int64_t segments = 1;
  /// If so, there is one tap and the tensor is [groups, channels, columns].
  bool has_columns_last = false;
  /// For a depthwise convolution, the taps of a row. A segment is then one tap in each of four rows.
  int64_t depthwise_width = 0;

  int64_t depth() const { return channels * taps; }
  /// Of a segment.
  int64_t quads() const {
    return depthwise_width > 0 ? 1 : divide_up(taps / segments * channels, int64_t{4});
  }
  /// For each packed byte of a column, where it is in the column's source, or -1 for padding.
  std::vector<int64_t> sources() const;
};

/// The right factor of an integer product, packed for one microkernel. It takes a byte for each weight, as
/// int8: those of uint8 are 128 less.
class IntegerMatrix {
 public:
  explicit IntegerMatrix(const MatrixOrder& order, const IntegerMicrokernel& kernel = integer_microkernel());

  const MatrixOrder& order() const { return order_; }
  const IntegerMicrokernel& kernel() const { return *kernel_; }
  size_t byte_size() const { return order_.groups * group_bytes_; }

  void add_to(KernelWeights& weights, const Tensor& source) const;
  /// Without a pool it packs on the calling thread.
  void pack(const std::byte* source, DType dtype, std::byte* packed, ThreadPool* pool) const;

  /// The sums of the columns of a strip, from `column` on.
  const int32_t* column_sums(const std::byte* packed, int64_t group, int64_t column) const {
    return reinterpret_cast<const int32_t*>(packed + group * group_bytes_ + panel_bytes_) + column;
  }

  /// Fills in the weights of the panel that starts at `column`.
  void select_panel(const std::byte* packed, int64_t group, int64_t column, IntegerTiles& tiles) const;

  /// How many quads each column has.
  int64_t depth_quads() const { return order_.segments * order_.quads(); }

 private:
  void pack_panel(const uint8_t* source, uint8_t flip, std::span<const int64_t> sources, int64_t group,
                  int64_t column, std::byte* packed) const;

  MatrixOrder order_;
  const IntegerMicrokernel* kernel_;
  // A group is its panels, the sums of its columns, and the risks of each panel.
  int64_t panel_bytes_;
  int64_t sum_bytes_;
  int64_t risk_bytes_per_panel_;
  int64_t group_bytes_;
};

}  // namespace skewline::cpu
