#include <algorithm>

#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/conv/window.h"
#include "backends/cpu/elementwise/epilogue.h"
#include "backends/cpu/vector/gemm.h"
#include "backends/cpu/vector/winograd.h"

namespace skewline::cpu {
namespace {

/// With fewer channels the transforms cost what the products save. With more, maps are small, and the
/// weights, which grow by 16/9 or 4, take longer to read than to use.
constexpr int64_t kLeastChannels = 16;
constexpr int64_t kMostPairs = 512 * 512;
constexpr int64_t kMostPairsForLargeTiles = 256 * 256;
constexpr int64_t kLeastSideForLargeTiles = 12;
/// A block of patches, before and after its products, stays in the second-level cache.
constexpr int64_t kBlockFloats = 60'000;
/// Up to this many patches are one block, so that the weights are read only once.
constexpr int64_t kFewPatches = 64;

/// A view of packed filters: the panels of each point, then the gain of each output, then a pixel of zeros.
struct Weights {
  static WeightLayout layout_of(const Sizes& filters, int tile) {
    WeightLayout layout{{"f32 winograd"}, {tile, filters[1], filters[0], panel_width()}};
    const Weights sizes({layout});
    layout.size = (sizes.zeros_offset() + sizes.inputs) * sizeof(float);
    return layout;
  }

  explicit Weights(const PackedWeight& packed)
      : tile(static_cast<int>(packed.layout.parameters[0])),
        inputs(packed.layout.parameters[1]),
        outputs(packed.layout.parameters[2]),
        floats_per_point(inputs * round_up(outputs, packed.layout.parameters[3])),
        floats(packed.as<float>()) {}

  WinogradForm form() const { return tile == 2 ? WinogradForm::Square2 : WinogradForm::Square4; }
  int side() const { return tile + 2; }
  int points() const { return side() * side(); }
  int64_t gains_offset() const { return points() * floats_per_point; }
  int64_t zeros_offset() const { return gains_offset() + outputs; }

  /// Results along each side of a patch.
  int tile;
  int64_t inputs;
  int64_t outputs;
  int64_t floats_per_point;
  const float* floats;
};

void transform_filters(const std::byte* filters, const Weights& sizes, float* packed, ThreadPool& pool) {
  const int64_t depth = 9 * sizes.inputs;
  const int64_t width = panel_width();
  pool.run_ranges(divide_up(sizes.outputs, width), 1, [&](int64_t begin, int64_t end, int) {
    const Buffer taps(depth * width * sizeof(float));
    for (int64_t first = begin * width; first < end * width; first += width) {
      const int64_t count = std::min(width, sizes.outputs - first);
      pack_panels({filters + first * depth * sizeof(float), depth, count, 1, depth}, taps.as<float>());
      winograd_gains(taps.as<float>(), depth, width, count, packed + sizes.gains_offset() + first);
      for (int64_t input = 0; input < sizes.inputs; ++input) {
        winograd_weights(sizes.form(), taps.as<float>() + input * 9 * width, width, width,
                         packed + first * sizes.inputs + input * width, sizes.floats_per_point);
      }
    }
  });
  std::fill_n(packed + sizes.zeros_offset(), sizes.inputs, 0.0F);
}

/// Some patches on their way through one convolution.
class Block {
 public:
  static int64_t floats_for(int64_t count, const Weights& weights) {
    return weights.points() *
           (winograd_stride(count * weights.inputs) + winograd_stride(count * weights.outputs));
  }

  Block(const Weights& weights, const Window& window, const float* images, int64_t first, int64_t count,
        float* room)
      : weights_(weights),
        window_(window),
        images_(images),
        first_(first),
        count_(count),
        before_stride_(winograd_stride(count * weights.inputs)),
        after_stride_(winograd_stride(count * weights.outputs)),
        before_(room),
        after_(before_ + weights.points() * before_stride_) {}

  void transform(int64_t patch) const {
    winograd_input(weights_.form(), pixels_of(patch).data(), weights_.inputs,
                   before_ + patch * weights_.inputs, before_stride_);
  }

  void multiply(int64_t point) const {
    gemm({.a = before_ + point * before_stride_,
          .a_stride = weights_.inputs,
          .panels = weights_.floats + point * weights_.floats_per_point,
          .c = after_ + point * after_stride_,
          .c_stride = weights_.outputs,
          .rows = count_,
          .columns = weights_.outputs,
          .depth = weights_.inputs,
          .has_more_panels = point + 1 < weights_.points()});
  }

  /// `filters` is the slot of the weights as the model has them.
  void finish(int64_t patch, const Frame& frame, const Epilogue& epilogue, Slot filters, float* out) const {
    const Offsets offsets = offsets_of(patch);
    const Finish finish = epilogue.finish(frame, 0, 0);
    const int64_t channels = weights_.outputs;
    if (!winograd_output(weights_.form(), after_ + patch * channels, after_stride_, channels,
                         weights_.floats + weights_.gains_offset(), offsets.data(), finish, out))
      convolve_directly(frame.read<float>(filters), pixels_of(patch), offsets, finish, out);
    for (const int64_t* row = offsets.data(); row < &offsets[weights_.tile * weights_.tile];
         row += weights_.tile) {
      const auto count = std::count_if(row, row + weights_.tile, [](int64_t offset) { return offset >= 0; });
      if (count > 0) epilogue.complete(frame, *row, count, channels, channels, out + *row);
    }
  }

 private:
  using Pixels = std::array<const float*, kMostWinogradPoints>;
  using Offsets = std::array<int64_t, kMostWinogradPoints>;

  /// Its image, and its first result's row and column.
  std::array<int64_t, 3> place_of(int64_t patch) const {
    const int64_t across = divide_up<int64_t>(window_.axes[2].output, weights_.tile);
    const int64_t down = divide_up<int64_t>(window_.axes[1].output, weights_.tile);
    const int64_t index = first_ + patch;
    return {index / across / down, index / across % down * weights_.tile, index % across * weights_.tile};
  }

  Pixels pixels_of(int64_t patch) const {
    const auto& [unused, height, width] = window_.axes;
    const auto [image, top, left] = place_of(patch);
    Pixels pixels;
    for (int row = 0; row < weights_.side(); ++row) {
      for (int column = 0; column < weights_.side(); ++column) {
        const int64_t y = height.source(top, row);
        const int64_t x = width.source(left, column);
        const bool is_inside = y >= 0 && y < height.input && x >= 0 && x < width.input;
        pixels[row * weights_.side() + column] =
            is_inside ? images_ + ((image * height.input + y) * width.input + x) * weights_.inputs
                      : weights_.floats + weights_.zeros_offset();
      }
    }
    return pixels;
  }

  /// Of its results. Negative past the edge.
  Offsets offsets_of(int64_t patch) const {
    const auto& [unused, height, width] = window_.axes;
    const auto [image, top, left] = place_of(patch);
    Offsets offsets;
    int64_t* next = offsets.data();
    for (int64_t y = top; y < top + weights_.tile; ++y) {
      for (int64_t x = left; x < left + weights_.tile; ++x)
        *next++ = y < height.output && x < width.output
                      ? ((image * height.output + y) * width.output + x) * weights_.outputs
                      : -1;
    }
    return offsets;
  }

  /// The filters are the left factor, so they need no packing. Each result's window is a column of the right.
  void convolve_directly(const float* filters, const Pixels& pixels, const Offsets& offsets,
                         const Finish& finish, float* out) const {
    const int tile = weights_.tile;
    const int results = tile * tile;
    const int64_t depth = 9 * weights_.inputs;
    const int64_t width = panel_width();
    std::vector<float> sums(weights_.outputs * results);
    const Buffer windows(depth * round_up<int64_t>(results, width) * sizeof(float));
    std::fill_n(windows.data(), windows.size(), std::byte{});
    for (int result = 0; result < results; ++result) {
      float* column = windows.as<float>() + result / width * width * depth + result % width;
      for (int tap = 0; tap < 9; ++tap) {
        const float* pixel = pixels[(result / tile + tap / 3) * weights_.side() + result % tile + tap % 3];
        for (int64_t input = 0; input < weights_.inputs; ++input)
          column[(input * 9 + tap) * width] = pixel[input];
      }
    }
    gemm({filters, depth, windows.as<float>(), sums.data(), results, weights_.outputs, results, depth});
    for (int result = 0; result < results; ++result) {
      const int64_t offset = offsets[result];
      for (int64_t channel = 0; offset >= 0 && channel < weights_.outputs; ++channel) {
        float sum = sums[channel * results + result];
        if (finish.bias) sum += finish.bias[channel];
        if (finish.residual) sum += finish.residual[offset + channel];
        out[offset + channel] = std::min(std::max(sum, finish.low), finish.high);
      }
    }
  }

  const Weights& weights_;
  const Window& window_;
  const float* images_;
  int64_t first_;
  int64_t count_;
  int64_t before_stride_;
  int64_t after_stride_;
  float* before_;
  float* after_;
};

struct WinogradConv {
  Window window;
  Epilogue epilogue;
  Slot source;
  Slot filters;
  Slot result;

  void operator()(const Frame& frame) const {
    const Weights weights(frame.weights()[0]);
    const auto* images = frame.read<float>(source);
    auto* out = frame.write<float>(result);
    ThreadPool& pool = frame.pool();
    const int64_t patches = window.batch * divide_up<int64_t>(window.axes[1].output, weights.tile) *
                            divide_up<int64_t>(window.axes[2].output, weights.tile);
    if (patches <= kFewPatches) {
      const Block block(weights, window, images, 0, patches,
                        frame.device().shared_scratch<float>(Block::floats_for(patches, weights)));
      pool.run(patches, [&](int64_t patch, int) { block.transform(patch); });
      pool.run(weights.points(), [&](int64_t point, int) { block.multiply(point); });
      pool.run(patches, [&](int64_t patch, int) { block.finish(patch, frame, epilogue, filters, out); });
      return;
    }
    const int64_t fitting =
        std::max(kBlockFloats / (weights.points() * (weights.inputs + weights.outputs)), 2 * kTileRows);
    const int64_t blocks = std::min(patches, round_up<int64_t>(divide_up(patches, fitting), pool.size()));
    pool.run(blocks, [&](int64_t task, int worker) {
      const int64_t first = patches * task / blocks;
      const int64_t count = patches * (task + 1) / blocks - first;
      const Block block(weights, window, images, first, count,
                        frame.device().scratch<float>(worker, Block::floats_for(count, weights)));
      for (int64_t patch = 0; patch < count; ++patch) block.transform(patch);
      for (int point = 0; point < weights.points(); ++point) block.multiply(point);
      for (int64_t patch = 0; patch < count; ++patch) block.finish(patch, frame, epilogue, filters, out);
    });
  }
};

}  // namespace

Kernel load_winograd_conv(const ConvForm& form, KernelWeights& weights) {
  const Tensor& plain = form.weights()->tensor;
  const Sizes& sizes = plain.shape();
  const auto is_unit = [&](const char* name) {
    return form.conv->attributes.integers(name, {1, 1}) == Ints{1, 1};
  };
  const bool is_plain_3x3 = sizes.size() == 4 && sizes[2] == 3 && sizes[3] == 3 && form.groups() == 1 &&
                            is_unit("strides") && is_unit("dilations");
  if (!is_plain_3x3 || std::min(sizes[0], sizes[1]) < kLeastChannels || sizes[0] * sizes[1] > kMostPairs)
    return {};

  const Value& map = *form.conv->output();
  const auto is_short = [&](int axis) {
    return map.rank() == 4 && map.dim(axis).is_constant() && map.dim(axis).value() < kLeastSideForLargeTiles;
  };
  const int tile = sizes[0] * sizes[1] > kMostPairsForLargeTiles || is_short(1) || is_short(2) ? 2 : 4;
  const WeightLayout layout = Weights::layout_of(sizes, tile);
  weights.add(plain, layout, [&](const Tensor& elements, std::byte* packed) {
    transform_filters(elements.bytes().data(), Weights({layout}), reinterpret_cast<float*>(packed),
                      weights.pool());
  });
  const auto plan = [form](const Shapes& shapes) -> Thunk {
    return WinogradConv{Window(*form.conv, shapes),
                        Epilogue(form.epilogue, form.conv->output(), form.bias(), shapes),
                        shapes.slot(form.data()), shapes.slot(form.weights()), shapes.slot(form.result)};
  };
  return {plan};
}

}  // namespace skewline::cpu
