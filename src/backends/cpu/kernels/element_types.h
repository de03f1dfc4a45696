#pragma once

#include "ir/dtype.h"
#include "ir/graph.h"

namespace skewline::cpu {

/// Calls `visit(T{})` if the type is a number that C++ has. Returns whether it is.
template <class Visit>
bool visit_numeric(DType dtype, Visit visit) {
  return visit_among<float, double, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t>(
      dtype, visit);
}

inline bool is_wide_float(DType dtype) { return dtype == DType::Float32 || dtype == DType::Float64; }
inline bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

// These look at a node's first input.
inline bool has_wide_float_data(const Node& node) { return is_wide_float(node.input(0)->dtype); }
inline bool has_numeric_data(const Node& node) {
  return has_wide_float_data(node) || is_integer(node.input(0)->dtype);
}

}  // namespace skewline::cpu
