#include "ir/dtype.h"

#include <array>

namespace skewline {
namespace {

struct Entry {
  std::string_view name;
  int bits;
};

constexpr std::array<Entry, static_cast<size_t>(kLastDType) + 1> kEntries{{
    {"undefined", 0},
    {"float32", 32},
    {"uint8", 8},
    {"int8", 8},
    {"uint16", 16},
    {"int16", 16},
    {"int32", 32},
    {"int64", 64},
    {"string", 0},
    {"bool", 8},
    {"float16", 16},
    {"float64", 64},
    {"uint32", 32},
    {"uint64", 64},
    {"complex64", 64},
    {"complex128", 128},
    {"bfloat16", 16},
    {"float8_e4m3fn", 8},
    {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},
    {"float8_e5m2fnuz", 8},
    {"uint4", 4},
    {"int4", 4},
    {"float4_e2m1fn", 4},
    {"float8_e8m0fnu", 8},
    {"uint2", 2},
    {"int2", 2},
}};

}  // namespace

std::string_view name_of(DType dtype) { return kEntries.at(static_cast<size_t>(dtype)).name; }

int bit_width(DType dtype) { return kEntries.at(static_cast<size_t>(dtype)).bits; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t index = 1; index < kEntries.size(); ++index) {
    if (kEntries[index].name == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

}  // namespace skewline
