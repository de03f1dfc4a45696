#pragma once

#include "backends/cpu/kernels/indices.h"
#include "ops/axes.h"

namespace skewline::cpu {

/// Where the indices of a GatherElements or a ScatterElements point in its data. A line is all the indices
/// that differ only along the last axis.
class IndexedElements {
 public:
  IndexedElements(const Node& node, const Shapes& shapes)
      : data_(shapes.sizes(node.input(0))),
        strides_(dense_strides(data_)),
        sizes_(shapes.sizes(node.input(1))),
        axis_(resolve_axis(node.attributes.integer("axis", 0), std::ssize(data_))) {}

  int64_t per_line() const { return sizes_.back(); }
  int64_t lines() const { return volume(sizes_, 0, sizes_.size() - 1); }

  /// A function of an index's place in the line and of the indices, which gives its element's offset.
  auto line(int64_t number) const {
    int64_t start = 0;
    for (int64_t other = std::ssize(sizes_) - 1, rest = number; other-- > 0; rest /= sizes_[other]) {
      if (other != axis_) start += rest % sizes_[other] * strides_[other];
    }
    return [start, first = number * per_line(), step = axis_ + 1 == std::ssize(sizes_) ? 0 : 1,
            size = data_[axis_], stride = strides_[axis_]](int64_t at, const Indices& indices) {
      return start + at * step + indices.at(first + at, size) * stride;
    };
  }

 private:
  Sizes data_;
  Sizes strides_;
  Sizes sizes_;
  int64_t axis_;
};

}  // namespace skewline::cpu
