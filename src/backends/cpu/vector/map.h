#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace skewline::cpu {

/// No vector is longer, on any target.
inline constexpr size_t kMaxVectorBytes = 256;

/// An operand of a loop over elements. Element i is at data[i & mask], so with a mask of 0 one value, which
/// is repeated to fill the longest vector, stands for all.
struct Stream {
  const void* data = nullptr;
  size_t mask = SIZE_MAX;

  template <class T>
  const T* at(size_t index) const {
    return static_cast<const T*>(data) + (index & mask);
  }
};

struct MapArguments {
  std::array<Stream, 3> in;
  void* out;
  size_t count;
  /// The operator's attributes.
  std::array<float, 2> parameters;
};

/// The output may be one of the inputs.
using MapFunction = void (*)(const MapArguments&);

/// The float32 loop of that name, for the best vector target of this processor, or null.
MapFunction find_vector_map(std::string_view name);

}  // namespace skewline::cpu
