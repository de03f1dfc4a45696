#include <cmath>
#include <limits>

#include "backends/cpu/conv/window.h"
#include "ir/dtype.h"
#include "ops/windows.h"

// Pools that the channels-last kernel does not take: other types, any rank, indices, and LpPool.
namespace skewline::cpu {
namespace {

template <class Visit>
bool visit_poolable(DType dtype, Visit visit) {
  return visit_among<float, double, int8_t, uint8_t>(dtype, visit);
}

/// The elements of a plane that one result is made of.
struct Patch {
  std::vector<int64_t> offsets;
  /// With the taps in the padding, but not those that hang over it.
  int64_t padded_count = 1;
};

class PlanarPool {
 public:
  PlanarPool(const Node& node, const Shapes& shapes)
      : dtype_(node.input(0)->dtype),
        source_(shapes.slot(node.input(0))),
        result_(shapes.slot(node.output())),
        indices_(node.output_count() > 1 ? shapes.slot(node.output(1)) : kNoSlot),
        is_max_(node.is("MaxPool")),
        power_(node.is("LpPool") ? static_cast<double>(node.attributes.integer("p", 2)) : 0),
        counts_padding_(node.attributes.integer("count_include_pad", 0) != 0),
        is_column_major_(node.attributes.integer("storage_order", 0) != 0),
        planes_(volume(shapes.sizes(node.input(0)), 0, 2)),
        plane_size_(volume(shapes.sizes(node.input(0)), 2)),
        positions_(volume(shapes.sizes(node.output()), 2)) {
    for (const WindowAxis& axis : window_axes(shapes.view(node))) {
      axes_.push_back({axis.kernel, axis.stride, axis.dilation, axis.input.value(), axis.output.value(),
                       axis.pad_before.value(), axis.pad_after.value()});
    }
  }

  /// Each task finds the patches of a few positions, which then serve every plane.
  void operator()(const Frame& frame) const {
    constexpr int64_t kPositions = 128;
    frame.pool().run(divide_up(positions_, kPositions), [&](int64_t task, int) {
      const int64_t first = task * kPositions;
      std::vector<Patch> patches;
      for (int64_t position = first; position < std::min(positions_, first + kPositions); ++position)
        patches.push_back(patch_at(position));
      visit_poolable(dtype_, [&]<class T>(T) {
        for (int64_t plane = 0; plane < planes_; ++plane) pool<T>(frame, plane, first, patches);
      });
    });
  }

 private:
  Patch patch_at(int64_t position) const {
    Patch patch{{0}};
    int64_t inner = positions_;
    for (const Window::Axis& axis : axes_) {
      inner /= axis.output;
      const int64_t place = position / inner % axis.output;
      const auto [first, end] = axis.taps_inside(place);
      for (const int64_t outer : std::exchange(patch.offsets, {})) {
        for (int64_t tap = first; tap < end; ++tap)
          patch.offsets.push_back(outer * axis.input + axis.source(place, tap));
      }
      patch.padded_count *= axis.taps_within(place, -axis.pad_before, axis.input + axis.pad_after).second;
    }
    return patch;
  }

  template <class T>
  void pool(const Frame& frame, int64_t plane, int64_t first, const std::vector<Patch>& patches) const {
    using Limits = std::numeric_limits<T>;
    const T* data = frame.read<T>(source_) + plane * plane_size_;
    for (int64_t at = plane * positions_ + first; const Patch& patch : patches) {
      T& result = frame.write<T>(result_)[at];
      if (is_max_) {
        const int64_t best = largest(data, patch);
        result = best >= 0 ? data[best] : Limits::has_infinity ? -Limits::infinity() : Limits::min();
        if (indices_ != kNoSlot)
          frame.write<int64_t>(indices_)[at] = best < 0 ? best : plane * plane_size_ + stored_index(best);
      } else {
        result = static_cast<T>(combined(data, patch));
      }
      ++at;
    }
  }

  /// The first of the largest, or -1 for an empty patch. NaN wins.
  template <class T>
  static int64_t largest(const T* data, const Patch& patch) {
    int64_t best = -1;
    for (const int64_t offset : patch.offsets) {
      if (std::isnan(static_cast<double>(data[offset]))) return offset;
      if (best < 0 || data[offset] > data[best]) best = offset;
    }
    return best;
  }

  template <class T>
  double combined(const T* data, const Patch& patch) const {
    double sum = 0;
    for (const int64_t offset : patch.offsets) {
      const auto x = static_cast<double>(data[offset]);
      sum += power_ == 0 ? x : power_ == 2 ? x * x : std::pow(std::abs(x), power_);
    }
    if (power_ != 0) return std::pow(sum, 1 / power_);
    return patch.offsets.empty()
               ? 0
               : sum / static_cast<double>(counts_padding_ ? patch.padded_count : std::ssize(patch.offsets));
  }

  int64_t stored_index(int64_t offset) const {
    if (!is_column_major_) return offset;
    int64_t index = 0;
    for (size_t axis = axes_.size(); axis-- > 0; offset /= axes_[axis].input)
      index = index * axes_[axis].input + offset % axes_[axis].input;
    return index;
  }

  std::vector<Window::Axis> axes_;
  DType dtype_;
  Slot source_;
  Slot result_;
  Slot indices_;
  bool is_max_;
  /// 0 for an average.
  double power_;
  bool counts_padding_;
  bool is_column_major_;
  int64_t planes_;
  int64_t plane_size_;
  int64_t positions_;
};

Thunk plan_planar_pool(const Node& node, const Shapes& shapes) { return PlanarPool(node, shapes); }

bool is_poolable(const Node& node) {
  return visit_poolable(node.input(0)->dtype, [](auto) {}) && node.attributes.integer("p", 2) > 0;
}

}  // namespace

std::vector<KernelInfo> planar_pool_kernels() {
  return {{{"MaxPool", "AveragePool", "LpPool"}, is_poolable, load_nothing<plan_planar_pool>}};
}

}  // namespace skewline::cpu
