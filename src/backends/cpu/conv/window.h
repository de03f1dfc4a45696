#pragma once

#include <array>

#include "backends/cpu/kernels/kernel.h"

namespace skewline::cpu {

/// The geometry of a channels-last convolution or pool. It always has three spatial axes: those that the
/// operator lacks come first, and are of size 1.
struct Window {
  struct Axis {
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t input = 1;
    int64_t output = 1;
    int64_t pad_before = 0;
    int64_t pad_after = 0;

    /// Where a tap reads, which may be outside the input.
    int64_t source(int64_t position, int64_t tap) const {
      return position * stride - pad_before + tap * dilation;
    }
    /// The taps, from first to before second, that read within [low, high).
    std::pair<int64_t, int64_t> taps_within(int64_t position, int64_t low, int64_t high) const;
    std::pair<int64_t, int64_t> taps_inside(int64_t position) const {
      return taps_within(position, 0, input);
    }
    /// The end of the results, from `position` on, that have the same taps inside the input.
    int64_t end_of_run(int64_t position) const;
  };

  Window(const Node& node, const Shapes& shapes);

  const Axis& width() const { return axes[2]; }
  int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  /// A row is all that differs only along the last spatial axis and the channels.
  int64_t output_rows() const { return batch * axes[0].output * axes[1].output; }

  /// Calls visit(input row, first tap) for each row of the input that an output row reads.
  template <class Visit>
  void for_each_source_row(int64_t row, Visit visit) const {
    const int64_t y = row % axes[1].output;
    const int64_t z = row / axes[1].output % axes[0].output;
    const int64_t image = row / axes[1].output / axes[0].output;
    const auto [z_first, z_end] = axes[0].taps_inside(z);
    const auto [y_first, y_end] = axes[1].taps_inside(y);
    for (int64_t i = z_first; i < z_end; ++i) {
      for (int64_t j = y_first; j < y_end; ++j) {
        visit((image * axes[0].input + axes[0].source(z, i)) * axes[1].input + axes[1].source(y, j),
              (i * axes[1].kernel + j) * axes[2].kernel);
      }
    }
  }

  std::array<Axis, 3> axes;
  size_t spatial_rank;
  int64_t batch;
  int64_t input_channels;
  int64_t output_channels;
};

}  // namespace skewline::cpu
