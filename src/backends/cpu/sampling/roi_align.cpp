#include <cmath>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/vector/rows.h"
#include "base/fail.h"
#include "ops/windows.h"

namespace skewline::cpu {
namespace {

constexpr int64_t kMostSamplesInBin = 1 << 16;

/// The samples of one bin along one axis. Those outside the image are 0, and are only counted.
template <class T>
struct Bin {
  struct Sample {
    int64_t low;
    int64_t high;
    T share_of_high;
  };

  Bin(T start, T extent, int64_t ratio, int64_t length)
      : count(ratio > 0 ? static_cast<T>(ratio) : std::max<T>(std::ceil(extent), 0)) {
    // A box may be far larger than the image. Samples that adapt to it are at least half a pixel apart.
    const auto size = static_cast<T>(length);
    const T first =
        ratio > 0 || count == 0 ? 0 : std::max<T>(std::floor((-1 - start) * (count / extent)) - 1, 0);
    for (int64_t step = 0; step < (ratio > 0 ? ratio : 2 * length + 8); ++step) {
      const T index = first + static_cast<T>(step);
      if (!(index < count)) break;
      T x = start + (index + T{0.5}) * extent / count;
      if (!(x >= -1 && x <= size)) continue;
      x = std::clamp<T>(x, 0, size - 1);
      const int64_t low = std::min(static_cast<int64_t>(x), length - 1);
      inside.push_back({low, std::min(low + 1, length - 1), x - static_cast<T>(low)});
    }
  }

  /// The share of each pixel in the mean.
  std::vector<Tap> taps() const {
    std::vector<Tap> taps;
    const auto add = [&](int64_t pixel, double weight) {
      // Samples come in order, so a pixel that has a tap is among the last.
      const auto recent = taps.end() - std::min<int64_t>(std::ssize(taps), 3);
      const auto found = std::ranges::find(recent, taps.end(), pixel, &Tap::source);
      (found == taps.end() ? taps.emplace_back(pixel, 0) : *found).weight += weight / count;
    };
    for (const auto& [low, high, share] : inside) {
      add(low, 1 - share);
      add(high, share);
    }
    return taps;
  }

  T count;
  std::vector<Sample> inside;
};

class RoiAlign {
 public:
  RoiAlign(const Node& node, const Shapes& shapes)
      : image_(shapes.sizes(node.input(0))),
        sizes_(shapes.sizes(node.output())),
        takes_largest_(node.attributes.string("mode", "avg") == "max"),
        centres_pixels_(node.attributes.string(
                            "coordinate_transformation_mode",
                            node.is("RoiAlign") && node.version < 16 ? "" : "half_pixel") == "half_pixel"),
        scale_(node.attributes.real("spatial_scale", 1)),
        ratio_(node.attributes.integer("sampling_ratio", 0)),
        dtype_(node.input(0)->dtype),
        source_(shapes.slot(node.input(0))),
        boxes_(shapes.slot(node.input(1))),
        owners_(shapes.slot(node.input(2))),
        result_(shapes.slot(node.output())),
        has_channels_last_(node.is(kChannelsLastRoiAlign)) {
    if (!has_channels_last_) return;
    for (Sizes* sizes : {&image_, &sizes_}) std::rotate(sizes->begin() + 1, sizes->end() - 1, sizes->end());
  }

  void operator()(const Frame& frame) const {
    visit_among<float, double>(dtype_, [&]<class T>(T) {
      frame.pool().run(sizes_[0], [&](int64_t box, int) { pool_box<T>(frame, box); });
    });
  }

 private:
  template <class T>
  void pool_box(const Frame& frame, int64_t box) const {
    const int64_t owner = frame.read<int64_t>(owners_)[box];
    if (owner < 0 || owner >= image_[0])
      fail("box {} is of image {}, but there are {}", box, owner, image_[0]);
    const T* corners = frame.read<T>(boxes_) + 4 * box;
    const std::vector<Bin<T>> rows = bins_between(corners[1], corners[3], 2);
    const std::vector<Bin<T>> columns = bins_between(corners[0], corners[2], 3);
    const T* plane = frame.read<T>(source_) + owner * volume(image_, 1);
    T* out = frame.write<T>(result_) + box * volume(sizes_, 1);
    if constexpr (std::is_same_v<T, float>) {
      if (has_channels_last_) return blend_bins(plane, rows, columns, out);
    }
    for (int64_t channel = 0; channel < sizes_[1]; ++channel, plane += image_[2] * image_[3]) {
      for (const Bin<T>& row : rows) {
        for (const Bin<T>& column : columns) *out++ = pool_bin(plane, row, column);
      }
    }
  }

  void blend_bins(const float* pixels, const std::vector<Bin<float>>& rows,
                  const std::vector<Bin<float>>& columns, float* out) const {
    std::vector<std::vector<Tap>> taps_of_columns;
    std::ranges::transform(columns, std::back_inserter(taps_of_columns), &Bin<float>::taps);
    std::vector<Tap> taps;
    for (const Bin<float>& row : rows) {
      const std::vector<Tap> down = row.taps();
      for (const std::vector<Tap>& across : taps_of_columns) {
        taps.clear();
        for (const Tap& y : down) {
          for (const Tap& x : across) taps.push_back({y.source * image_[3] + x.source, y.weight * x.weight});
        }
        blend_rows(pixels, sizes_[1], taps, out);
        out += sizes_[1];
      }
    }
  }

  template <class T>
  std::vector<Bin<T>> bins_between(T from, T to, size_t axis) const {
    const T shift = centres_pixels_ ? 0.5 : 0;
    const T start = from * scale_ - shift;
    T extent = to * scale_ - shift - start;
    if (!std::isfinite(extent)) fail("a box is not finite");
    if (!centres_pixels_) extent = std::max<T>(extent, 1);
    extent /= static_cast<T>(sizes_[axis]);
    std::vector<Bin<T>> bins;
    for (int64_t bin = 0; bin < sizes_[axis]; ++bin)
      bins.emplace_back(start + static_cast<T>(bin) * extent, extent, ratio_, image_[axis]);
    return bins;
  }

  /// ONNX takes the largest of the weighted corners, and not of their sums.
  template <class T>
  T pool_bin(const T* plane, const Bin<T>& row, const Bin<T>& column) const {
    const T count = std::max<T>(row.count * column.count, 1);
    T sum = 0;
    T largest = static_cast<T>(row.inside.size() * column.inside.size()) < count ? 0 : -INFINITY;
    for (const auto& [top, bottom, y] : row.inside) {
      for (const auto& [left, right, x] : column.inside) {
        const std::array terms{
            (1 - y) * (1 - x) * plane[top * image_[3] + left], (1 - y) * x * plane[top * image_[3] + right],
            y * (1 - x) * plane[bottom * image_[3] + left], y * x * plane[bottom * image_[3] + right]};
        sum += terms[0] + terms[1] + terms[2] + terms[3];
        if (!takes_largest_) continue;
        for (const T term : terms) largest = term > largest || std::isnan(term) ? term : largest;
      }
    }
    return takes_largest_ ? largest : sum / count;
  }

  /// These two have their channels second.
  Sizes image_;
  Sizes sizes_;
  bool takes_largest_;
  bool centres_pixels_;
  float scale_;
  int64_t ratio_;
  DType dtype_;
  Slot source_;
  Slot boxes_;
  Slot owners_;
  Slot result_;
  bool has_channels_last_;
};

Thunk plan_roi_align(const Node& node, const Shapes& shapes) {
  if (shapes.count(node.input(0)) == 0) fail("it has nothing to sample");
  if (node.attributes.integer("sampling_ratio", 0) > kMostSamplesInBin)
    fail("its sampling_ratio is past the limit of {}", kMostSamplesInBin);
  return RoiAlign(node, shapes);
}

bool has_known_pooling(const Node& node) {
  const std::string mode = node.attributes.string("mode", "avg");
  const std::string centres = node.attributes.string("coordinate_transformation_mode", "half_pixel");
  if (node.is(kChannelsLastRoiAlign) && (!is_float32(node.input(0)) || mode != "avg")) return false;
  return has_wide_float_data(node) && (mode == "avg" || mode == "max") &&
         (centres == "half_pixel" || centres == "output_half_pixel");
}

}  // namespace

std::vector<KernelInfo> roi_align_kernels() {
  return {{{"RoiAlign", kChannelsLastRoiAlign}, has_known_pooling, load_nothing<plan_roi_align>}};
}

}  // namespace skewline::cpu
