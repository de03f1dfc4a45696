#pragma once

#include "backends/cpu/kernels/kernel_weights.h"
#include "backends/cpu/vector/integer/integer_tiles.h"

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
/// int8, after a *shift* is taken from all of them.
class IntegerMatrix {
 public:
  explicit IntegerMatrix(const MatrixOrder& order, const IntegerMicrokernel& kernel = integer_microkernel());

  const MatrixOrder& order() const { return order_; }
  const IntegerMicrokernel& kernel() const { return *kernel_; }
  size_t byte_size() const { return kHeaderBytes + order_.groups * group_bytes_; }

  /// Packs the `count` matrices of the source, one after another. Where their zero points are constant, it
  /// shifts by their mean as far as int8 allows. That makes the weights small, and spares the sums of the
  /// rows.
  void add_to(KernelWeights& weights, const Tensor& source, const Value* zeros, int64_t count = 1) const;
  /// Shifts uint8 by 128. Without a pool it packs on the calling thread.
  void pack(const std::byte* source, DType dtype, std::byte* packed, ThreadPool* pool) const;

  static int32_t shift(const std::byte* packed) { return *reinterpret_cast<const int32_t*>(packed); }

  /// The sums of the columns of a strip, from `column` on.
  const int32_t* column_sums(const std::byte* packed, int64_t group, int64_t column) const {
    return reinterpret_cast<const int32_t*>(group_start(packed, group) + panel_bytes_) + column;
  }

  /// The weights of the panel that starts at `column`.
  IntegerTiles panel(const std::byte* packed, int64_t group, int64_t column) const;

  /// Depthwise weights have a panel for each strip, whatever the microkernel.
  int64_t panel_columns() const {
    return order_.depthwise_width > 0 ? kStripColumns : kernel_->panel_columns();
  }
  /// How many quads each column has.
  int64_t depth_quads() const { return order_.segments * order_.quads(); }
  /// The most runs that a panel may have.
  int64_t windows() const {
    return has_runs() ? order_.segments * divide_up(order_.quads(), PairRun::kWindowQuads) : 0;
  }

 private:
  static constexpr int64_t kHeaderBytes = kCacheLine;

  bool has_runs() const { return kernel_->adds_pairs() && order_.depthwise_width == 0; }
  /// The columns of the last panel are padded to a multiple of this.
  int64_t lanes() const { return order_.depthwise_width > 0 ? kStripColumns : kernel_->lanes; }
  const std::byte* group_start(const std::byte* packed, int64_t group) const {
    return packed + kHeaderBytes + group * group_bytes_;
  }
  void pack_shifted(const std::byte* source, int32_t shift, std::byte* packed, ThreadPool* pool) const;
  void pack_panel(const uint8_t* source, std::span<const int64_t> sources, int64_t group, int64_t column,
                  std::byte* packed) const;

  MatrixOrder order_;
  const IntegerMicrokernel* kernel_;
  // A group is its panels, the sums of its columns, and the runs and orders of each panel.
  int64_t panel_bytes_;
  int64_t sum_bytes_;
  int64_t plan_bytes_per_panel_;
  int64_t group_bytes_;
};

}  // namespace skewline::cpu
