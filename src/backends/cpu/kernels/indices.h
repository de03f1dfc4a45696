#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "base/fail.h"
#include "ir/dtype.h"

namespace skewline::cpu {

/// Indices come with the request, so each one is checked.
class Indices {
 public:
  Indices(const void* aligned, DType dtype)
      : data_(static_cast<const std::byte*>(aligned)), is_wide_(dtype == DType::Int64) {}
  Indices(const Frame& frame, Slot slot, DType dtype) : Indices(frame.read<std::byte>(slot), dtype) {}

  int64_t at(int64_t position, int64_t size) const {
    const int64_t index = is_wide_ ? reinterpret_cast<const int64_t*>(data_)[position]
                                   : reinterpret_cast<const int32_t*>(data_)[position];
    if (index < -size || index >= size) fail("index {} is out of range for an axis of size {}", index, size);
    return index < 0 ? index + size : index;
  }

 private:
  const std::byte* data_;
  bool is_wide_;
};

inline bool has_indices(const Node& node) { return is_index(node.input(1)->dtype); }

}  // namespace skewline::cpu
