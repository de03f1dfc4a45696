#include <cmath>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/sampling/resample.h"
#include "base/fail.h"
#include "ops/windows.h"

namespace skewline::cpu {
namespace {

enum class Curve : uint8_t { Nearest, Linear, Cubic };
enum class Border : uint8_t { Zeros, Edge, Reflection };

std::optional<Curve> curve_of(const Node& node) {
  const std::string mode = node.attributes.string("mode", "linear");
  if (mode == "linear" || mode == "bilinear") return Curve::Linear;
  if (mode == "cubic" || mode == "bicubic") return Curve::Cubic;
  return mode == "nearest" ? std::optional(Curve::Nearest) : std::nullopt;
}

std::optional<Border> border_of(const Node& node) {
  const std::string mode = node.attributes.string("padding_mode", "zeros");
  if (mode == "zeros") return Border::Zeros;
  if (mode == "border") return Border::Edge;
  return mode == "reflection" ? std::optional(Border::Reflection) : std::nullopt;
}

class GridSample {
 public:
  GridSample(const Node& node, const Shapes& shapes)
      : curve_(curve_of(node).value()),
        border_(border_of(node).value()),
        aligns_corners_(node.attributes.integer("align_corners", 0) != 0),
        dtype_(node.input(0)->dtype),
        grid_type_(node.input(1)->dtype),
        source_(shapes.slot(node.input(0))),
        grid_(shapes.slot(node.input(1))),
        result_(shapes.slot(node.output())),
        sizes_(shapes.sizes(node.input(0))),
        positions_(shapes.count(node.input(1)) / sizes_[0] / (std::ssize(sizes_) - 2)),
        has_channels_last_(node.is(kChannelsLastGridSample)) {
    if (has_channels_last_) std::rotate(sizes_.begin() + 1, sizes_.end() - 1, sizes_.end());
  }

  /// Each task finds the taps of a few positions of one image, which then serve all its channels.
  void operator()(const Frame& frame) const {
    constexpr int64_t kPositions = 256;
    const int64_t blocks = divide_up(positions_, kPositions);
    const int64_t image_size = volume(sizes_, 1);
    frame.pool().run(sizes_[0] * blocks, [&](int64_t task, int) {
      const int64_t image = task / blocks;
      const int64_t first = task % blocks * kPositions;
      AxisSampling sampling(0);
      std::vector<Tap> taps;
      visit_among<float, double>(grid_type_, [&]<class T>(T) {
        const int64_t rank = std::ssize(sizes_) - 2;
        const T* points = frame.read<T>(grid_) + image * positions_ * rank;
        for (int64_t position = first; position < std::min(positions_, first + kPositions); ++position) {
          taps.assign(1, {0});
          // The grid lists the last axis first.
          for (int64_t axis = 0; axis < rank; ++axis)
            refine(taps, points[(position + 1) * rank - 1 - axis], sizes_[2 + axis]);
          if (has_channels_last_)
            blend_rows(frame.read<float>(source_) + image * image_size, sizes_[1], taps,
                       frame.write<float>(result_) + (image * positions_ + position) * sizes_[1]);
          else
            sampling.add_result(taps);
        }
      });
      if (has_channels_last_) return;
      visit_among<float, double>(dtype_, [&]<class T>(T) { sample<T>(frame, sampling, image, first); });
    });
  }

 private:
  template <class T>
  void sample(const Frame& frame, const AxisSampling& sampling, int64_t image, int64_t first) const {
    for (int64_t plane = image * sizes_[1]; plane < (image + 1) * sizes_[1]; ++plane) {
      const T* data = frame.read<T>(source_) + plane * volume(sizes_, 2);
      T* out = frame.write<T>(result_) + plane * positions_ + first;
      for (int64_t place = 0; place < sampling.size(); ++place) {
        double sum = 0;
        for (const Tap& tap : sampling.taps_of(place)) sum += tap.weight * data[tap.source];
        out[place] = static_cast<T>(sum);
      }
    }
  }

  /// The place that stands for `x` under the border's rule. It is outside only where that is zeros.
  double inside(double x, double last) const {
    if (border_ == Border::Zeros || (x >= 0 && x <= last)) return x;
    if (border_ == Border::Edge || last == 0) return std::clamp(x, 0.0, last);
    const double margin = aligns_corners_ ? 0 : 0.5;
    return std::clamp(std::abs(std::remainder(x + margin, 2 * (last + 2 * margin))) - margin, 0.0, last);
  }

  /// Replaces each tap by those around the coordinate, along one more axis.
  void refine(std::vector<Tap>& taps, double coordinate, int64_t length) const {
    constexpr double kSharpness = -0.75;
    const auto last = static_cast<double>(length - 1);
    double x = aligns_corners_ ? (coordinate + 1) / 2 * last : ((coordinate + 1) * (last + 1) - 1) / 2;
    if (curve_ != Curve::Cubic) x = inside(x, last);
    if (curve_ == Curve::Nearest) x = std::nearbyint(x);
    const size_t old_count = taps.size();
    const int reach = curve_ == Curve::Cubic ? 2 : 1;
    const double below = std::floor(x);
    const double fraction = std::isinf(x) ? 0 : x - below;
    for (int step = 1 - reach; step <= reach; ++step) {
      const double distance = std::abs(step - fraction);
      const double weight = curve_ == Curve::Cubic ? cubic_weight(distance, kSharpness) : 1 - distance;
      const double place = inside(below + step, last);
      if (weight == 0 || place < 0 || place > last) continue;
      // A coordinate that is NaN gives a result that is.
      const Tap added = std::isnan(place) ? Tap{0, place} : Tap{static_cast<int64_t>(place), weight};
      for (size_t index = 0; index < old_count; ++index)
        taps.push_back({taps[index].source * length + added.source, taps[index].weight * added.weight});
    }
    taps.erase(taps.begin(), taps.begin() + static_cast<int64_t>(old_count));
  }

  Curve curve_;
  Border border_;
  bool aligns_corners_;
  DType dtype_;
  DType grid_type_;
  Slot source_;
  Slot grid_;
  Slot result_;
  /// Of the data, with its channels second.
  Sizes sizes_;
  int64_t positions_;
  bool has_channels_last_;
};

Thunk plan_grid_sample(const Node& node, const Shapes& shapes) {
  if (shapes.count(node.input(0)) == 0) fail("it has nothing to sample");
  return GridSample(node, shapes);
}

bool samples_floats(const Node& node) {
  if (node.is(kChannelsLastGridSample) && !has_only_float32(node)) return false;
  return has_wide_float_data(node) && is_wide_float(node.input(1)->dtype) && curve_of(node) &&
         border_of(node);
}

}  // namespace

std::vector<KernelInfo> grid_sample_kernels() {
  return {{{"GridSample", kChannelsLastGridSample}, samples_floats, load_nothing<plan_grid_sample>}};
}

}  // namespace skewline::cpu
