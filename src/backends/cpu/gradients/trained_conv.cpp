#include "backends/cpu/gradients/trained_conv.h"

#include <algorithm>

#include "backends/cpu/vector/gemm.h"
#include "backends/cpu/vector/winograd.h"

namespace skewline::cpu {
namespace {

constexpr int64_t kFilterTaps = 9;

/// The patches of a convolution, which number through its images.
class Patches {
 public:
  explicit Patches(const Window& window)
      : height_(window.axes[1]),
        width_(window.axes[2]),
        tile_(std::min(height_.output, width_.output) >= kLeastSideForLargeTiles ? 4 : 2),
        across_(divide_up(width_.output, tile_)),
        down_(divide_up(height_.output, tile_)),
        count_(window.batch * down_ * across_),
        zeros_(std::max(window.input_channels, window.output_channels)) {}

  WinogradForm form() const { return tile_ == 2 ? WinogradForm::Square2 : WinogradForm::Square4; }
  int64_t points() const { return (tile_ + 2) * (tile_ + 2); }
  int64_t count() const { return count_; }

  /// Where the results of a patch are in images of so many channels. Negative past the edge.
  std::array<int64_t, kMostWinogradPoints> results_of(int64_t patch, int64_t channels) const {
    return offsets(patch, tile_, 0, 0, height_.output, width_.output, channels);
  }

  void transform_input(int64_t patch, const float* images, int64_t channels, float* out,
                       int64_t stride) const {
    const auto places = offsets(patch, tile_ + 2, height_.pad_before, width_.pad_before, height_.input,
                                width_.input, channels);
    winograd_input(form(), pixels_at(places, images).data(), channels, out, stride);
  }

  void transform_gradient(int64_t patch, const float* images, int64_t channels, float* out,
                          int64_t stride) const {
    winograd_output_gradient(form(), pixels_at(results_of(patch, channels), images).data(), channels, out,
                             stride);
  }

 private:
  static constexpr int64_t kLeastSideForLargeTiles = 7;
  using Offsets = std::array<int64_t, kMostWinogradPoints>;

  Offsets offsets(int64_t patch, int64_t side, int64_t above, int64_t before, int64_t rows, int64_t columns,
                  int64_t channels) const {
    const int64_t image = patch / across_ / down_;
    const int64_t top = patch / across_ % down_ * tile_ - above;
    const int64_t left = patch % across_ * tile_ - before;
    Offsets all{};
    int64_t* next = all.data();
    for (int64_t y = top; y < top + side; ++y) {
      for (int64_t x = left; x < left + side; ++x)
        *next++ =
            y >= 0 && y < rows && x >= 0 && x < columns ? ((image * rows + y) * columns + x) * channels : -1;
    }
    return all;
  }

  std::array<const float*, kMostWinogradPoints> pixels_at(const Offsets& places, const float* images) const {
    std::array<const float*, kMostWinogradPoints> pixels;
    std::ranges::transform(places, pixels.begin(),
                           [&](int64_t at) { return at < 0 ? zeros_.data() : images + at; });
    return pixels;
  }

  Window::Axis height_;
  Window::Axis width_;
  int64_t tile_;
  int64_t across_;
  int64_t down_;
  int64_t count_;
  std::vector<float> zeros_;
};

/// Room for a matrix at each point.
struct Points {
  float* first;
  int64_t stride;

  float* operator[](int64_t point) const { return first + point * stride; }
};

/// The gradient of the data is a convolution too, whose filters are turned round and read the other way.
class ChangingWinograd {
 public:
  ChangingWinograd(const Window& window, bool is_backward, Slot data, Slot filters, Slot bias, Slot result)
      : patches_(window),
        depth_(window.input_channels),
        columns_(window.output_channels),
        is_backward_(is_backward),
        data_(data),
        filters_(filters),
        bias_(bias),
        result_(result),
        gains_(columns_, 1) {}

  /// The smaller of the two transformed operands is shared, and each task makes its own part of the larger.
  void operator()(const Frame& frame) const {
    constexpr int64_t kFewPatches = 64;
    patches_.count() <= kFewPatches ? by_panels(frame) : by_patches(frame);
  }

 private:
  void by_panels(const Frame& frame) const {
    const int64_t count = patches_.count();
    const int64_t width = panel_width();
    const int64_t stride = winograd_stride(count * depth_);
    const Points inputs{frame.device().shared_scratch<float>(patches_.points() * stride), stride};
    frame.pool().run(count, [&](int64_t patch, int) {
      patches_.transform_input(patch, frame.read<float>(data_), depth_, inputs.first + patch * depth_,
                               stride);
    });
    frame.pool().run(divide_up(columns_, width), [&](int64_t panel, int worker) {
      const auto [filters, sums] = room_for(frame, worker, depth_ * width, count * width);
      transform_filters(frame, panel * width, filters);
      multiply(frame, inputs, filters, sums, 0, count, panel * width,
               std::min(width, columns_ - panel * width));
    });
  }

  void by_patches(const Frame& frame) const {
    constexpr int64_t kBlock = 2 * kTileRows;
    const int64_t width = panel_width();
    const int64_t stride = winograd_stride(depth_ * round_up(columns_, width));
    const Points filters{frame.device().shared_scratch<float>(patches_.points() * stride), stride};
    frame.pool().run(divide_up(columns_, width), [&](int64_t panel, int) {
      transform_filters(frame, panel * width, {filters.first + panel * width * depth_, stride});
    });
    frame.pool().run(divide_up(patches_.count(), kBlock), [&](int64_t block, int worker) {
      const int64_t count = std::min(kBlock, patches_.count() - block * kBlock);
      const auto [inputs, sums] = room_for(frame, worker, count * depth_, count * columns_);
      for (int64_t patch = 0; patch < count; ++patch)
        patches_.transform_input(block * kBlock + patch, frame.read<float>(data_), depth_,
                                 inputs.first + patch * depth_, inputs.stride);
      multiply(frame, inputs, filters, sums, block * kBlock, count, 0, columns_);
    });
  }

  std::pair<Points, Points> room_for(const Frame& frame, int worker, int64_t first_floats,
                                     int64_t second_floats) const {
    const int64_t first = winograd_stride(first_floats);
    const int64_t second = winograd_stride(second_floats);
    auto* room = frame.device().scratch<float>(worker, patches_.points() * (first + second));
    return {{room, first}, {room + patches_.points() * first, second}};
  }

  /// Makes the panel that starts at `column`.
  void transform_filters(const Frame& frame, int64_t column, const Points& panel) const {
    constexpr int64_t kRowsAtOnce = 16;
    const auto* filters = frame.read<float>(filters_);
    const int64_t width = panel_width();
    const int64_t count = std::min(width, columns_ - column);
    const Buffer room(kRowsAtOnce * kFilterTaps * width * sizeof(float));
    auto* taps = room.as<float>();
    std::fill_n(taps, kFilterTaps * width, 0.0F);
    for (int64_t row = 0; row < depth_; ++row) {
      float* out = panel.first + row * width;
      if (is_backward_) {
        const float* own = filters + (row * columns_ + column) * kFilterTaps;
        // The next rows lie a page or more apart, where the processor does not look ahead.
        for (int64_t at = 0; row + 4 < depth_ && at < count * kFilterTaps; at += kCacheLine / sizeof(float))
          __builtin_prefetch(own + 4 * columns_ * kFilterTaps + at);
        transpose_matrix(own, kFilterTaps, count, kFilterTaps, taps, width);
        winograd_weights(patches_.form(), taps + (kFilterTaps - 1) * width, -width, width, out, panel.stride);
        continue;
      }
      if (row % kRowsAtOnce == 0) {
        pack_panels({reinterpret_cast<const std::byte*>(filters + (column * depth_ + row) * kFilterTaps),
                     std::min(kRowsAtOnce, depth_ - row) * kFilterTaps, count, 1, depth_ * kFilterTaps},
                    taps);
      }
      winograd_weights(patches_.form(), taps + row % kRowsAtOnce * kFilterTaps * width, width, width, out,
                       panel.stride);
    }
  }

  void multiply(const Frame& frame, const Points& inputs, const Points& filters, const Points& sums,
                int64_t first, int64_t count, int64_t column, int64_t columns) const {
    for (int64_t point = 0; point < patches_.points(); ++point)
      gemm({inputs[point],
            depth_,
            filters[point],
            sums[point],
            columns,
            count,
            columns,
            depth_,
            {},
            point + 1 < patches_.points()});
    const auto* bias = frame.read<float>(bias_);
    for (int64_t patch = 0; patch < count; ++patch) {
      std::ignore = winograd_output(patches_.form(), sums.first + patch * columns, sums.stride, columns,
                                    gains_.data(), patches_.results_of(first + patch, columns_).data(),
                                    {bias ? bias + column : nullptr}, frame.write<float>(result_) + column);
    }
  }

  Patches patches_;
  int64_t depth_;
  int64_t columns_;
  bool is_backward_;
  Slot data_;
  Slot filters_;
  Slot bias_;
  Slot result_;
  std::vector<float> gains_;
};

/// At each point, the gradient of the transformed filters is a product over the patches. Those go in runs,
/// and the outputs in slabs, so that what lies between the transforms stays in the last cache.
class WinogradWeightGradient {
 public:
  WinogradWeightGradient(const Window& window, Slot data, Slot gradient, Slot result)
      : patches_(window),
        inputs_(window.input_channels),
        outputs_(window.output_channels),
        run_(std::min(patches_.count(), kPatchesAtOnce)),
        slab_(std::min(outputs_, round_up(divide_up(kSlabFloats, patches_.points() * inputs_), kTileRows))),
        data_(data),
        gradient_(gradient),
        result_(result) {}

  void operator()(const Frame& frame) const {
    const std::array strides{winograd_stride(run_ * inputs_), winograd_stride(run_ * outputs_),
                             winograd_stride(slab_ * inputs_)};
    auto* room =
        frame.device().shared_scratch<float>(patches_.points() * (strides[0] + strides[1] + strides[2]));
    const Points data{room, strides[0]};
    const Points gradients{data[patches_.points()], strides[1]};
    const Points sums{gradients[patches_.points()], strides[2]};
    for (int64_t first = 0; first < patches_.count(); first += run_) {
      const int64_t count = std::min(run_, patches_.count() - first);
      frame.pool().run(count, [&](int64_t patch, int) {
        patches_.transform_input(first + patch, frame.read<float>(data_), inputs_,
                                 data.first + patch * inputs_, data.stride);
        patches_.transform_gradient(first + patch, frame.read<float>(gradient_), outputs_,
                                    gradients.first + patch * outputs_, gradients.stride);
      });
      for (int64_t output = 0; output < outputs_; output += slab_) {
        const int64_t rows = std::min(slab_, outputs_ - output);
        frame.pool().run(patches_.points(), [&](int64_t point, int worker) {
          multiply(frame, data[point], gradients[point] + output, count, rows, sums[point], worker);
        });
        frame.pool().run(rows, [&](int64_t row, int worker) {
          store(frame, {sums.first + row * inputs_, sums.stride}, output + row, first > 0, worker);
        });
      }
    }
  }

 private:
  static constexpr int64_t kPatchesAtOnce = 128;
  static constexpr int64_t kSlabFloats = 1 << 19;

  void multiply(const Frame& frame, const float* data, const float* gradients, int64_t count, int64_t rows,
                float* sums, int worker) const {
    const int64_t packed = count * round_up(inputs_, panel_width());
    auto* panels = frame.device().scratch<float>(worker, packed + rows * count);
    pack_panels({reinterpret_cast<const std::byte*>(data), count, inputs_, inputs_, 1}, panels);
    transpose_matrix(gradients, outputs_, count, rows, panels + packed, count);
    gemm({panels + packed, count, panels, sums, inputs_, rows, inputs_, count});
  }

  void store(const Frame& frame, const Points& sums, int64_t output, bool adds, int worker) const {
    const int64_t stride = winograd_stride(inputs_);
    auto* taps = frame.device().scratch<float>(worker, kFilterTaps * stride);
    winograd_weights_gradient(patches_.form(), sums.first, sums.stride, inputs_, taps, stride);
    float* filter = frame.write<float>(result_) + output * inputs_ * kFilterTaps;
    if (!adds) return transpose_matrix(taps, stride, kFilterTaps, inputs_, filter, kFilterTaps);
    for (int64_t input = 0; input < inputs_; ++input) {
      for (int64_t tap = 0; tap < kFilterTaps; ++tap) *filter++ += taps[tap * stride + input];
    }
  }

  Patches patches_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t run_;
  int64_t slab_;
  Slot data_;
  Slot gradient_;
  Slot result_;
};

}  // namespace

bool suits_trained_winograd(const Window& window, int64_t groups) {
  // With fewer of either, the transforms cost what the products save.
  constexpr int64_t kLeastChannels = 32;
  constexpr int64_t kLeastPatches = 16;
  const auto is_plain = [](const Window::Axis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return window.spatial_rank == 2 && groups == 1 && is_plain(window.axes[1]) && is_plain(window.axes[2]) &&
         std::min(window.input_channels, window.output_channels) >= kLeastChannels &&
         Patches(window).count() >= kLeastPatches;
}

Thunk plan_winograd_forward(const Window& window, Slot data, Slot filters, Slot bias, Slot result) {
  return ChangingWinograd(window, false, data, filters, bias, result);
}

Thunk plan_winograd_data_gradient(const Window& window, Slot filters, Slot gradient, Slot result) {
  Window back = window;
  std::swap(back.input_channels, back.output_channels);
  for (Window::Axis& axis : back.axes) {
    std::swap(axis.input, axis.output);
    axis.pad_before = axis.kernel - 1 - axis.pad_before;
  }
  return ChangingWinograd(back, true, gradient, filters, kNoSlot, result);
}

Thunk plan_winograd_weight_gradient(const Window& window, Slot data, Slot gradient, Slot result) {
  return WinogradWeightGradient(window, data, gradient, result);
}

}  // namespace skewline::cpu
