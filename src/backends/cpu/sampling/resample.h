#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/vector/rows.h"

// Resize, and a Pad that repeats its data, make each result from a few elements along one axis at a time.
namespace skewline::cpu {

/// Keys's cubic convolution kernel, at a distance that is not negative.
inline double cubic_weight(double distance, double sharpness) {
  if (distance >= 2) return 0;
  if (distance >= 1) return sharpness * (distance - 1) * (distance - 2) * (distance - 2);
  return ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1;
}

/// The taps of each result along one axis.
class AxisSampling {
 public:
  explicit AxisSampling(int64_t axis) : axis_(axis) {}

  void add_result(std::span<const Tap> taps);

  int64_t axis() const { return axis_; }
  int64_t size() const { return std::ssize(starts_) - 1; }
  std::span<const Tap> taps_of(int64_t place) const {
    return {taps_.data() + starts_[place], taps_.data() + starts_[place + 1]};
  }
  size_t bytes() const { return taps_.capacity() * sizeof(Tap) + starts_.capacity() * sizeof(size_t); }
  /// Whether each result is one element as it is, which works on every type.
  bool only_picks() const { return only_picks_; }
  /// Whether an axis of that length stays as it is.
  bool copies(int64_t length) const;

 private:
  int64_t axis_;
  std::vector<Tap> taps_;
  std::vector<size_t> starts_{0};
  bool only_picks_ = true;
};

/// Makes the node's result from its first input, which must be float32 or float64 unless all taps only pick.
Thunk plan_resampling(const Node& node, const Shapes& shapes, std::vector<AxisSampling> samplings);

}  // namespace skewline::cpu
