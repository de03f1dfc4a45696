#include <cmath>

#include "backends/cpu/conv/window.h"
#include "backends/cpu/sampling/resample.h"
#include "ops/families/sampling.h"

namespace skewline::cpu {
namespace {

/// Replaces each tap by the two around `x`, along one more axis. Those outside the image count as 0.
void straddle(std::vector<Tap>& taps, double x, int64_t length) {
  const auto old_count = std::ssize(taps);
  for (const double place : {std::floor(x), std::floor(x) + 1}) {
    const double weight = 1 - std::abs(x - place);
    if (length == 0 || weight == 0 || place < 0 || place >= static_cast<double>(length)) continue;
    // An offset that is NaN gives a result that is.
    const int64_t source = std::isnan(place) ? 0 : static_cast<int64_t>(place);
    for (int64_t index = 0; index < old_count; ++index)
      taps.push_back({taps[index].source * length + source, taps[index].weight * weight});
  }
  taps.erase(taps.begin(), taps.begin() + old_count);
}

struct DeformedWindows {
  Window window;
  int64_t groups;
  Slot source;
  Slot offsets;
  Slot mask;
  Slot result;

  int64_t places() const { return window.axes[0].output * window.axes[1].output * window.axes[2].output; }

  void operator()(const Frame& frame) const {
    const int64_t depth = window.input_channels * window.taps();
    const auto* shifts = frame.read<float>(offsets);
    const auto* factors = frame.read<float>(mask);
    const auto* pixels = frame.read<float>(source);
    frame.pool().run_ranges(
        window.batch * places(), rows_per_task(4 * depth), [&](int64_t begin, int64_t end, int) {
          std::vector<Tap> corners;
          for (int64_t row = begin; row < end; ++row) {
            const int64_t image = row / places();
            const int64_t place = row % places();
            for (int64_t point = 0; point < groups * window.taps(); ++point) {
              const int64_t plane = image * groups * window.taps() + point;
              corners.assign(1, {image, factors ? factors[plane * places() + place] : 1});
              find_corners(corners, place, point % window.taps(),
                           shifts + plane * static_cast<int64_t>(window.spatial_rank) * places() + place);
              blend(corners, pixels, point, frame.write<float>(result) + row * depth);
            }
          }
        });
  }

  void find_corners(std::vector<Tap>& corners, int64_t place, int64_t tap, const float* shift) const {
    int64_t inner_places = places();
    int64_t inner_taps = window.taps();
    for (const Window::Axis& axis : std::span(window.axes).last(window.spatial_rank)) {
      inner_places /= axis.output;
      inner_taps /= axis.kernel;
      const int64_t usual = axis.source(place / inner_places % axis.output, tap / inner_taps % axis.kernel);
      straddle(corners, static_cast<double>(usual) + *shift, axis.input);
      shift += places();
    }
  }

  /// A point is one tap of one group.
  void blend(const std::vector<Tap>& corners, const float* pixels, int64_t point, float* row) const {
    const int64_t members = window.input_channels / groups;
    const int64_t first = point / window.taps() * members;
    for (int64_t channel = first; channel < first + members; ++channel) {
      double sum = 0;
      for (const Tap& corner : corners)
        sum += corner.weight * pixels[corner.source * window.input_channels + channel];
      row[channel * window.taps() + point % window.taps()] = static_cast<float>(sum);
    }
  }
};

Thunk plan_deformed_windows(const Node& node, const Shapes& shapes) {
  return DeformedWindows{Window(node, shapes),       node.attributes.integer("offset_group", 1),
                         shapes.slot(node.input(0)), shapes.slot(node.input(1)),
                         shapes.slot(node.input(2)), shapes.slot(node.output())};
}

}  // namespace

std::vector<KernelInfo> deformed_window_kernels() {
  return {{{kDeformedWindows}, has_only_float32, load_nothing<plan_deformed_windows>}};
}

}  // namespace skewline::cpu
