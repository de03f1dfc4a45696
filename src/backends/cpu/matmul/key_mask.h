#pragma once

#include <optional>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/matmul/matmul_form.h"

namespace skewline::cpu {

/// The mask that an attention applies last. Keys that it hides from a whole block of queries have weights of
/// exactly 0, and where they come last, as the future and padding do, they need no work.
class KeyMask {
 public:
  /// Nothing unless the scores end in such a mask.
  static std::optional<KeyMask> of(const MatMulForm& form, const Shapes& shapes);

  /// How many keys these rows of the scores must look at. `first` counts the rows of all batches, and they
  /// are of one.
  int64_t keys_seen(const Frame& frame, int64_t first, int64_t rows) const;

 private:
  bool hides(const Frame& frame, int64_t offset, int64_t count) const;

  Slot slot_ = kNoSlot;
  /// For a condition: the value at which it hides a key. Otherwise the mask is added.
  std::optional<bool> hides_at_;
  /// Those of the scores.
  Sizes sizes_;
  Sizes strides_;
};

}  // namespace skewline::cpu
