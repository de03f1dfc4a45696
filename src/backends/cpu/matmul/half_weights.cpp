#include "backends/cpu/matmul/half_weights.h"

#include "backends/cpu/elementwise/scalar_maps.h"

namespace skewline::cpu {

void widen_halves(DType half, const void* from, int64_t count, float* to) {
  find_cast(half, DType::Float32)({{Stream{from}}, to, static_cast<size_t>(count), {}});
}

void narrow_to_halves(DType half, const float* from, int64_t count, void* to) {
  find_cast(DType::Float32, half)({{Stream{from}}, to, static_cast<size_t>(count), {}});
}

}  // namespace skewline::cpu
