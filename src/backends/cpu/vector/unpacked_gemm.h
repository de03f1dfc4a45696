#pragma once

#include <cstdint>

#include "skewline/tensor.h"

namespace skewline::cpu {

/// C = A B on dense matrices that are read where they lie. Integers wrap around.
struct UnpackedGemm {
  /// float64, or an integer of 32 or 64 bits.
  DType dtype;
  const void* a;
  const void* b;
  void* c;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

void unpacked_gemm(const UnpackedGemm& product);

}  // namespace skewline::cpu
