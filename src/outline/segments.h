#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace skewline {

/// The stretches of a sequence in which windows may still lie.
class Segments {
 public:
  explicit Segments(int size) : size_(size), is_closed_(size) {
    for (int bits = size + 1; levels_.empty() || bits > 1;) levels_.emplace_back(bits = bits / kBits + 1);
    cut_before(size);
  }

  int size() const { return size_; }

  void cut_before(int node) {
    for (std::vector<uint64_t>& level : levels_) {
      level[node / kBits] |= uint64_t{1} << (node % kBits);
      node /= kBits;
    }
  }

  /// No window may start in [begin, end) from now on.
  void close(int begin, int end) { std::fill(is_closed_.begin() + begin, is_closed_.begin() + end, true); }

  /// The length of the longest window that may start here.
  int room(int start) const {
    if (is_closed_[start]) return 0;
    size_t level = 0;
    int place = start;
    const auto later_bits = [&] { return levels_[level][place / kBits] >> (place % kBits) >> 1; };
    for (; later_bits() == 0; ++level) place /= kBits;
    place += 1 + std::countr_zero(later_bits());
    while (level-- > 0) place = place * kBits + std::countr_zero(levels_[level][place]);
    return place - start;
  }

 private:
  static constexpr int kBits = 64;

  int size_;
  std::vector<bool> is_closed_;
  /// A bit for each cut; then a bit for each word of the level before that has any.
  std::vector<std::vector<uint64_t>> levels_;
};

}  // namespace skewline
