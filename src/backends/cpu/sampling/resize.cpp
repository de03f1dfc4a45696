#include "ops/shapes/resize.h"

#include <cmath>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/movement/strided_copy.h"
#include "backends/cpu/sampling/resample.h"
#include "base/fail.h"
#include "ir/elements.h"

namespace skewline::cpu {
namespace {

constexpr int kFirstWithCoordinateModes = 11;

std::string coordinate_mode(const Node& node) {
  return node.attributes.string("coordinate_transformation_mode",
                                node.version < kFirstWithCoordinateModes ? "asymmetric" : "half_pixel");
}

bool crops(const Node& node) { return coordinate_mode(node) == "tf_crop_and_resize"; }

/// Where the results along one axis lie in the input.
std::vector<double> coordinates(const Node& node, const ResizeAxis& axis, int64_t length,
                                std::array<double, 2> region) {
  const std::string mode = coordinate_mode(node);
  const auto count = static_cast<double>(axis.output.value());
  const auto last = static_cast<double>(length - 1);
  // A scale of 1/3 is a little too large in float32, so an exact quotient would fall short of the pixel that
  // was meant. Whole scales and sizes have no such error.
  const bool rounds =
      node.attributes.string("mode", "nearest") == "nearest" && axis.stretched != std::floor(axis.stretched);
  const auto unscaled = [&](double place) -> double {
    const double exact = place * axis.original / axis.stretched;
    return rounds ? static_cast<float>(exact) : exact;
  };
  const auto each = [&](auto coordinate) {
    std::vector<double> all(axis.output.value());
    for (size_t place = 0; place < all.size(); ++place) all[place] = coordinate(static_cast<double>(place));
    return all;
  };
  if (mode == "asymmetric") return each(unscaled);
  if (mode == "tf_half_pixel_for_nn") return each([&](double x) { return unscaled(x + 0.5); });
  if (mode == "align_corners") return each([&](double x) { return count > 1 ? x * last / (count - 1) : 0; });
  if (crops(node)) {
    const double extent = (region[1] - region[0]) * last;
    return each(
        [&](double x) { return region[0] * last + (count > 1 ? x * extent / (count - 1) : extent / 2); });
  }
  if (mode == "pytorch_half_pixel" && count == 1) return {0};
  if (mode != "half_pixel" && mode != "pytorch_half_pixel" && mode != "half_pixel_symmetric")
    fail("coordinate_transformation_mode '{}' is not known", mode);
  const double offset = mode == "half_pixel_symmetric" ? (last + 1 - unscaled(count)) / 2 : 0;
  return each([&](double x) { return offset + unscaled(x + 0.5) - 0.5; });
}

/// Turns a coordinate into the taps around it.
class Filter {
 public:
  Filter(const Node& node, double scale, int64_t length)
      : mode_(node.attributes.string("mode", "nearest")),
        rounding_(node.version >= kFirstWithCoordinateModes
                      ? node.attributes.string("nearest_mode", "round_prefer_floor")
                      : (scale < 1 ? "ceil" : "floor")),
        sharpness_(node.attributes.real("cubic_coeff_a", -0.75F)),
        narrowing_(node.attributes.integer("antialias", 0) != 0 ? std::min(scale, 1.0) : 1),
        excludes_outside_(node.attributes.integer("exclude_outside", 0) != 0),
        last_(static_cast<double>(length - 1)) {}

  void find_taps(double x, std::vector<Tap>& taps) const {
    taps.clear();
    if (mode_ == "nearest") {
      taps.push_back({clamped(nearest(x))});
      return;
    }
    const double reach = (mode_ == "cubic" ? 2 : 1) / narrowing_;
    double total = 0;
    for (auto place = static_cast<int64_t>(std::ceil(x - reach)); static_cast<double>(place) < x + reach;
         ++place) {
      const int64_t source = clamped(static_cast<double>(place));
      const double weight = weight_at(std::abs(static_cast<double>(place) - x) * narrowing_);
      // A tap of no weight would turn an infinite neighbour into NaN.
      if (weight == 0 || (excludes_outside_ && source != place)) continue;
      if (taps.empty() || taps.back().source != source) taps.push_back({source, 0});
      taps.back().weight += weight;
      total += weight;
    }
    for (Tap& tap : taps) tap.weight /= total;
  }

 private:
  int64_t clamped(double place) const { return static_cast<int64_t>(std::clamp(place, 0.0, last_)); }

  double nearest(double x) const {
    if (rounding_ == "floor") return std::floor(x);
    if (rounding_ == "ceil") return std::ceil(x);
    if (rounding_ == "round_prefer_ceil") return std::floor(x + 0.5);
    if (rounding_ != "round_prefer_floor") fail("nearest_mode '{}' is not known", rounding_);
    return std::ceil(x - 0.5);
  }

  double weight_at(double distance) const {
    return mode_ == "cubic" ? cubic_weight(distance, sharpness_) : std::max(1 - distance, 0.0);
  }

  std::string mode_;
  std::string rounding_;
  double sharpness_;
  /// Below 1 where the filter is widened against aliasing.
  double narrowing_;
  bool excludes_outside_;
  double last_;
};

/// The starts of the region for the listed axes, and then its ends. Empty unless the node crops.
std::vector<double> region_of(const Node& node, const Shapes& shapes, const std::vector<ResizeAxis>& axes) {
  if (!crops(node)) return {};
  const auto listed = std::ranges::count_if(axes, [](const ResizeAxis& axis) { return axis.listed_at >= 0; });
  if (!node.input(1) || shapes.count(node.input(1)) != 2 * listed)
    fail("it needs a region with a start and an end for each of {} axes", listed);
  return numbers_of(shapes.facts(node.input(1)).tensor).value();
}

/// Results that lie outside the input, as runs that repeat along the outer axes.
struct Outside {
  int64_t first;
  int64_t count;
  int64_t period;
};

Thunk with_extrapolation(Thunk resample, std::vector<Outside> runs, const Node& node, const Shapes& shapes) {
  const double number = node.attributes.real("extrapolation_value", 0);
  Tensor filler;
  visit_among<float, double>(node.output()->dtype,
                             [&]<class T>(T) { filler = Tensor::of<T>({}, {static_cast<T>(number)}); });
  return [resample = std::move(resample), runs = std::move(runs), filler, result = shapes.slot(node.output()),
          count = shapes.count(node.output())](const Frame& frame) {
    resample(frame);
    const size_t width = filler.byte_size();
    for (const Outside& run : runs) {
      for (int64_t first = run.first; first < count; first += run.period)
        fill_elements(frame.write(result) + first * width, filler.bytes().data(), width, run.count);
    }
  };
}

Thunk plan_resize(const Node& node, const Shapes& shapes) {
  const std::vector<ResizeAxis> axes = resize_axes(shapes.view(node));
  const std::vector<double> region = region_of(node, shapes, axes);
  const Sizes sizes = shapes.sizes(node.input(0));
  const Sizes strides = dense_strides(shapes.sizes(node.output()));
  std::vector<AxisSampling> samplings;
  std::vector<Outside> outside;
  std::vector<Tap> taps;
  for (int64_t index = 0; index < std::ssize(axes); ++index) {
    const ResizeAxis& axis = axes[index];
    std::array<double, 2> ends{0, 1};
    if (axis.listed_at >= 0 && !region.empty())
      ends = {region[axis.listed_at], region[axis.listed_at + region.size() / 2]};
    if (axis.stretched == axis.original && ends == std::array<double, 2>{0, 1}) continue;
    const Filter filter(node, axis.stretched / axis.original, sizes[index]);
    AxisSampling& sampling = samplings.emplace_back(index);
    for (const double x : coordinates(node, axis, sizes[index], ends)) {
      const bool is_inside = region.empty() || (x >= 0 && x <= static_cast<double>(sizes[index] - 1));
      if (!is_inside)
        outside.push_back(
            {sampling.size() * strides[index], strides[index], axis.output.value() * strides[index]});
      filter.find_taps(is_inside ? x : 0, taps);
      sampling.add_result(taps);
    }
  }
  Thunk step = plan_resampling(node, shapes, std::move(samplings));
  return outside.empty() ? step : with_extrapolation(std::move(step), std::move(outside), node, shapes);
}

bool is_resizable(const Node& node) {
  const std::string mode = node.attributes.string("mode", "nearest");
  if (has_wide_float_data(node)) return mode == "nearest" || mode == "linear" || mode == "cubic";
  return mode == "nearest" && !crops(node);
}

}  // namespace

std::vector<KernelInfo> resize_kernels() {
  return {{{"Resize", "Upsample"}, is_resizable, load_nothing<plan_resize>}};
}

}  // namespace skewline::cpu
