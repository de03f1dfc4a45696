#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace skewline::cpu {

struct Box {
  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  std::array<float, 2> low;
  std::array<float, 2> high;
};

/// Boxes, laid out so that another can be held against a vector of them at once.
class BoxList {
 public:
  /// As wide as the widest vector. Its spare places are empty boxes, which overlap nothing.
  struct alignas(64) Block {
    static constexpr size_t kBoxes = 16;
    using Column = std::array<float, kBoxes>;

    std::array<Column, 2> low;
    std::array<Column, 2> high;
    Column area;
  };

  void add(const Box& box);
  /// Whether the intersection over the union of any of them with `box` is more than `overlap`.
  bool hides(const Box& box, float overlap) const;

 private:
  std::vector<Block> blocks_;
  size_t size_ = 0;
};

}  // namespace skewline::cpu
