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

  void operator()(const Frame& frame) const {
    constexpr int64_t kLeastPositions = 256;
    frame.pool().run_ranges(sizes_[0] * positions_, kLeastPositions, [&](int64_t begin, int64_t end, int) {
      visit_among<float, double>(grid_type_, [&]<class Coordinate>(Coordinate) {
        visit_among<float, double>(dtype_, [&]<class T>(T) {
          if (curve_ == Curve::Nearest) sample<T, Coordinate, Curve::Nearest>(frame, begin, end);
          if (curve_ == Curve::Linear) sample<T, Coordinate, Curve::Linear>(frame, begin, end);
          if (curve_ == Curve::Cubic) sample<T, Coordinate, Curve::Cubic>(frame, begin, end);
        });
      });
    });
  }

 private:
  /// The taps of each position serve all its channels.
  template <class T, class Coordinate, Curve kCurve>
  void sample(const Frame& frame, int64_t begin, int64_t end) const {
    const int64_t rank = std::ssize(sizes_) - 2;
    const int64_t channels = sizes_[1];
    const int64_t plane = volume(sizes_, 2);
    const auto* points = frame.read<Coordinate>(grid_);
    const T* images = frame.read<T>(source_);
    T* result = frame.write<T>(result_);
    std::vector<Tap> room(1);
    for (int64_t position = begin, image = begin / positions_; position < end; ++position) {
      if (position == (image + 1) * positions_) ++image;
      room[0] = {0};
      size_t count = 1;
      // The grid lists the last axis first.
      for (int64_t axis = 0; axis < rank; ++axis)
        count = refine<kCurve>(room, count, points[(position + 1) * rank - 1 - axis], sizes_[2 + axis]);
      const std::span taps(room.data(), count);
      const T* data = images + image * channels * plane;
      if constexpr (std::is_same_v<T, float>) {
        if (has_channels_last_) {
          blend_rows(data, channels, taps, result + position * channels);
          continue;
        }
      }
      T* out = result + image * (channels - 1) * positions_ + position;
      for (int64_t channel = 0; channel < channels; ++channel, data += plane) {
        double sum = 0;
        for (const Tap& tap : taps) sum += tap.weight * data[tap.source];
        out[channel * positions_] = static_cast<T>(sum);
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

  /// Replaces each of the first `count` taps by those around the coordinate, along one more axis. Returns how
  /// many there are then.
  template <Curve kCurve>
  size_t refine(std::vector<Tap>& taps, size_t count, double coordinate, int64_t length) const {
    constexpr double kSharpness = -0.75;
    constexpr int kReach = kCurve == Curve::Cubic ? 2 : 1;
    const auto last = static_cast<double>(length - 1);
    double x = aligns_corners_ ? (coordinate + 1) / 2 * last : ((coordinate + 1) * (last + 1) - 1) / 2;
    if (kCurve != Curve::Cubic) x = inside(x, last);
    if (kCurve == Curve::Nearest) x = std::nearbyint(x);
    const double below = std::floor(x);
    const double fraction = std::isinf(x) ? 0 : x - below;
    std::array<Tap, 2 * kReach> around{};
    size_t added = 0;
    for (int step = 1 - kReach; step <= kReach; ++step) {
      const double distance = std::abs(step - fraction);
      const double weight = kCurve == Curve::Cubic ? cubic_weight(distance, kSharpness) : 1 - distance;
      const double place = inside(below + step, last);
      if (weight == 0 || place < 0 || place > last) continue;
      // A coordinate that is NaN gives a result that is.
      around[added++] = std::isnan(place) ? Tap{0, place} : Tap{static_cast<int64_t>(place), weight};
    }
    if (taps.size() < count * added) taps.resize(count * added);
    for (size_t index = count; index-- > 0;) {
      const Tap old = taps[index];
      for (size_t step = 0; step < added; ++step)
        taps[index * added + step] = {old.source * length + around[step].source,
                                      old.weight * around[step].weight};
    }
    return count * added;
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
