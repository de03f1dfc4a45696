#pragma once

#include <span>

#include "backends/cpu/elementwise/chain.h"
#include "backends/cpu/vector/finish.h"

namespace skewline::cpu {

/// The elementwise nodes that were fused after a product or a convolution. A bias, a residual and a clamp, in
/// that order, are done in the kernel's registers. What remains runs as a chain on each block that the kernel
/// finishes.
class Epilogue {
 public:
  /// `product` is the value that `nodes` start from, and `bias` is one that its operator has of its own.
  Epilogue(std::span<const Node* const> nodes, const Value* product, const Value* bias, const Shapes& shapes);

  /// The distance in memory between rows of the result that are `width` long.
  int64_t pitch(int64_t width) const { return width + gap_; }

  /// For the block whose first element is at `offset` in the result, in column `column`.
  Finish finish(const Frame& frame, int64_t offset, int64_t column) const;

  bool ends_in_registers() const { return !rest_; }

  /// Completes a block that belongs at `offset` in the result, whose rows are `width` long. Offsets do not
  /// count the gaps between rows.
  void complete(const Frame& frame, int64_t offset, int64_t rows, int64_t columns, int64_t width,
                float* block) const;

 private:
  /// Takes what `Finish` can do off the front of `nodes`. Returns the value that the rest starts from.
  const Value* take_prefix(std::span<const Node* const>& nodes, const Value* product, const Shapes& shapes);

  int64_t gap_ = 0;
  Slot bias_;
  Slot residual_ = kNoSlot;
  std::array<float, 2> bounds_{-INFINITY, INFINITY};
  std::optional<Chain> rest_;
};

}  // namespace skewline::cpu
