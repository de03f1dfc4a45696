#pragma once

#include "backends/cpu/kernels/indices.h"
#include "ops/axes.h"

namespace skewline::cpu {

/// Where the indices of a GatherElements or a ScatterElements point in its data. Indices that are expanded
/// over the last axes of the data stand for a whole piece each. A line is all the pieces that differ only
/// along the last axis before those.
class IndexedElements {
 public:
  IndexedElements(const Node& node, const Shapes& shapes)
      : data_(shapes.sizes(node.input(0))),
        strides_(dense_strides(data_)),
        sizes_(shapes.sizes(node.input(1))),
        index_strides_(shapes.strides(node.input(1))),
        axis_(resolve_axis(node.attributes.integer("axis", 0), std::ssize(data_))) {
    for (int64_t last = std::ssize(sizes_) - 1; last > axis_; --last) {
      if (sizes_[last] != data_[last] || (sizes_[last] > 1 && index_strides_[last] != 0)) break;
      sizes_.pop_back();
    }
  }

  /// For `Kernel::takes_strides`.
  static auto takes_strides(const Node& node) {
    return [&node](const Value* value, const Shapes&) {
      return value == node.input(1) && std::ranges::count(node.inputs(), value) == 1;
    };
  }

  int64_t piece_length() const { return volume(data_, sizes_.size()); }
  int64_t per_line() const { return sizes_.back(); }
  int64_t lines() const { return volume(sizes_, 0, sizes_.size() - 1); }

  /// A function of a piece's place in the line and of the indices, which gives its offset.
  auto line(int64_t number) const {
    const int64_t last = std::ssize(sizes_) - 1;
    int64_t start = 0;
    int64_t first = 0;
    for (int64_t other = last, rest = number; other-- > 0; rest /= sizes_[other]) {
      first += rest % sizes_[other] * index_strides_[other];
      if (other != axis_) start += rest % sizes_[other] * strides_[other];
    }
    return [start, first, step = axis_ == last ? 0 : strides_[last], index_step = index_strides_[last],
            size = data_[axis_], stride = strides_[axis_]](int64_t at, const Indices& indices) {
      return start + at * step + indices.at(first + at * index_step, size) * stride;
    };
  }

 private:
  Sizes data_;
  Sizes strides_;
  /// Of the indices, without the axes of a piece.
  Sizes sizes_;
  Sizes index_strides_;
  int64_t axis_;
};

}  // namespace skewline::cpu
