#pragma once

#include <optional>
#include <string_view>
#include <type_traits>

#include "skewline/tensor.h"

namespace skewline {

inline constexpr DType kLastDType = DType::Int2;

std::optional<DType> dtype_named(std::string_view name);

/// The floating-point types that have arithmetic: 16 bits and wider.
inline bool is_float(DType t) {
  return t == DType::Float32 || t == DType::Float64 || t == DType::Float16 || t == DType::BFloat16;
}
inline bool is_signed_integer(DType t) {
  return t == DType::Int8 || t == DType::Int16 || t == DType::Int32 || t == DType::Int64;
}
inline bool is_unsigned_integer(DType t) {
  return t == DType::UInt8 || t == DType::UInt16 || t == DType::UInt32 || t == DType::UInt64;
}
inline bool is_integer(DType t) { return is_signed_integer(t) || is_unsigned_integer(t); }
inline bool is_index(DType t) { return t == DType::Int32 || t == DType::Int64; }

/// Whether an element is a whole number of bytes, so that it can be moved without being understood.
inline bool is_byte_sized(DType t) { return bit_width(t) >= 8; }
inline size_t element_size(DType t) { return static_cast<size_t>(bit_width(t)) / 8; }

/// Calls `visit(T{})` for the one of `Ts` that is `dtype`. Returns whether there is one.
template <class... Ts, class Visit>
bool visit_among(DType dtype, Visit visit) {
  return ((dtype == dtype_of<Ts>() ? (visit(Ts{}), true) : false) || ...);
}

/// The same, over every element type that C++ has.
template <class Visit>
bool visit_builtin(DType dtype, Visit visit) {
  return visit_among<float, double, bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t,
                     uint64_t>(dtype, visit);
}

}  // namespace skewline
