#pragma once

#include <vector>

#include "device/thread_pool.h"
#include "skewline/tensor.h"

namespace skewline::cpu {

/// The strides of a dense tensor when it is broadcast to `rank` axes: 0 where it repeats.
Sizes broadcast_strides(const Sizes& sizes, size_t rank);

void fill_elements(std::byte* out, const std::byte* element, size_t width, size_t count);

/// Copies a box of elements between two layouts. Transpose, Slice, Expand, Concat and their kin are all this.
class StridedCopy {
 public:
  /// In elements. Strides may be 0 or negative on the side that is read.
  struct Layout {
    Sizes strides;
    int64_t offset = 0;
  };

  StridedCopy(const Sizes& sizes, const Layout& from, const Layout& to, size_t width);

  void run(const std::byte* from, std::byte* to, ThreadPool& pool) const;

 private:
  /// In bytes.
  struct Axis {
    int64_t size;
    int64_t from;
    int64_t to;
  };

  void copy_plane(const std::byte* from, std::byte* to, int64_t rows) const;

  // Innermost first. The first two make a plane, whose rows are split between tasks.
  std::vector<Axis> axes_;
  int64_t from_offset_;
  int64_t to_offset_;
  int64_t width_;
  int64_t count_ = 1;
};

}  // namespace skewline::cpu
