#pragma once

#include <vector>

#include "backends/cpu/movement/strides.h"
#include "device/thread_pool.h"

namespace skewline::cpu {

void fill_elements(std::byte* out, const std::byte* element, size_t width, size_t count);

/// Copies a box of elements between two layouts. Transpose, Slice, Expand, Concat and their kin are all this.
class StridedCopy {
 public:
  StridedCopy(const Sizes& sizes, const StridedLayout& from, const StridedLayout& to, size_t width);

  void run(const std::byte* from, std::byte* to, ThreadPool& pool) const;
  /// It cannot be cut into more parts than these.
  int64_t batches() const { return batches_; }
  /// Copies one of some nearly equal parts, on the calling thread.
  void run_part(const std::byte* from, std::byte* to, int64_t part, int64_t parts) const;

 private:
  /// In bytes.
  struct Axis {
    int64_t size;
    int64_t from;
    int64_t to;
  };

  void copy_plane(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const;
  /// A batch is a few rows of one plane, or a stretch of them.
  void copy_batches(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const;

  // Innermost first. The first two make a plane, whose rows are split between tasks.
  std::vector<Axis> axes_;
  int64_t from_offset_;
  int64_t to_offset_;
  int64_t width_;
  int64_t batch_rows_;
  int64_t batches_;
};

}  // namespace skewline::cpu
