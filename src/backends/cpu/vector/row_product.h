#pragma once

#include <cstdint>

namespace skewline::cpu {

/// result = row * matrix, which is read where it lies, since one row cannot pay for packing it. One of its
/// strides must be 1.
struct RowProduct {
  const float* row;
  const float* matrix;
  int64_t depth;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
  float* result;
};
void multiply_row(const RowProduct& job);

}  // namespace skewline::cpu
