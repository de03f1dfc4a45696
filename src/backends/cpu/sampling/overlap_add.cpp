#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "ops/families/sampling.h"

// Adds up windows that overlap. Each place of the result gathers its own terms, so threads share nothing.
namespace skewline::cpu {
namespace {

/// Where the terms of each place along one axis lie in the data.
class Terms {
 public:
  Terms(const WindowAxis& axis, int64_t window_stride, int64_t tap_stride) {
    for (int64_t place = 0; place < axis.output.value(); ++place) {
      for (int64_t tap = 0; tap < axis.kernel; ++tap) {
        const int64_t start = place + axis.pad_before.value() - tap * axis.dilation;
        if (start < 0) break;
        if (start % axis.stride == 0 && start / axis.stride < axis.input.value())
          offsets_.push_back(start / axis.stride * window_stride + tap * tap_stride);
      }
      starts_.push_back(offsets_.size());
    }
  }

  int64_t places() const { return std::ssize(starts_) - 1; }
  std::span<const int64_t> of(int64_t place) const {
    return std::span(offsets_).subspan(starts_[place], starts_[place + 1] - starts_[place]);
  }

 private:
  std::vector<size_t> starts_{0};
  std::vector<int64_t> offsets_;
};

struct OverlapAdd {
  /// The last axis comes first.
  std::vector<Terms> axes;
  /// So many elements lie together in both the data and the result.
  int64_t channels;
  int64_t image_stride;
  /// Of all images.
  int64_t places;
  DType dtype;
  Slot source;
  Slot result;

  void operator()(const Frame& frame) const {
    visit_among<float, double>(dtype, [&]<class T>(T) {
      const T* data = frame.read<T>(source);
      frame.pool().run_ranges(places, rows_per_task(channels + 16), [&](int64_t begin, int64_t end, int) {
        T* sums = frame.write<T>(result);
        std::fill(sums + begin * channels, sums + end * channels, T{0});
        for (int64_t place = begin; place < end; ++place) add(0, place, data, sums + place * channels);
      });
    });
  }

  template <class T>
  void add(size_t axis, int64_t place, const T* data, T* sums) const {
    if (axis == axes.size()) {
      const T* terms = data + place * image_stride;
      std::transform(sums, sums + channels, terms, sums, std::plus<>());
      return;
    }
    const int64_t length = axes[axis].places();
    for (const int64_t offset : axes[axis].of(place % length))
      add(axis + 1, place / length, data + offset, sums);
  }
};

Thunk plan_overlap_add(const Node& node, const Shapes& shapes) {
  const bool is_planar = node.is("Col2Im");
  const Sizes data = shapes.sizes(node.input(0));
  const int64_t channels = is_planar ? 1 : shapes.sizes(node.output()).back();
  int64_t window_stride = is_planar ? 1 : data.back();
  int64_t tap_stride = is_planar ? data.back() : channels;
  const std::vector<WindowAxis> windows = (is_planar ? block_axes : window_axes)(shapes.view(node));
  std::vector<Terms> axes;
  for (size_t axis = windows.size(); axis-- > 0;) {
    axes.emplace_back(windows[axis], window_stride, tap_stride);
    window_stride *= windows[axis].input.value();
    tap_stride *= windows[axis].kernel;
  }
  return OverlapAdd{std::move(axes),
                    channels,
                    is_planar ? tap_stride : window_stride,
                    shapes.count(node.output()) / channels,
                    node.output()->dtype,
                    shapes.slot(node.input(0)),
                    shapes.slot(node.output())};
}

}  // namespace

std::vector<KernelInfo> overlap_add_kernels() {
  return {{{kOverlapAdd, "Col2Im"}, has_wide_float_data, load_nothing<plan_overlap_add>}};
}

}  // namespace skewline::cpu
