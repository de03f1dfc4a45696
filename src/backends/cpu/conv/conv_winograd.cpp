#include <algorithm>

#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/conv/window.h"
#include "backends/cpu/conv/winograd_filters.h"
#include "backends/cpu/elementwise/epilogue.h"
#include "backends/cpu/vector/gemm.h"
#include "backends/cpu/vector/winograd.h"

namespace skewline::cpu {
namespace {

/// With fewer channels the transforms cost what the products save. With more, maps are small, and the
/// weights, which grow by 16/9 or 4, take longer to read than to use.
constexpr int64_t kLeastChannels = 16;
constexpr int64_t kLeastBundleChannels = 8;
constexpr int64_t kLeastGroupInputs = 4;
constexpr int64_t kMostPairs = 512 * 512;
constexpr int64_t kMostPairsForLargeTiles = 256 * 256;
constexpr int64_t kLeastSideForLargeTiles = 12;
/// A block of patches, before and after its products, stays in the second-level cache.
constexpr int64_t kBlockFloats = 60'000;
/// Up to this many patches are one block, so that the weights are read only once.
constexpr int64_t kFewPatches = 64;

/// Some patches on their way through one convolution.
class Block {
 public:
  static int64_t floats_for(int64_t count, const WinogradFilters& weights) {
    return weights.points() *
           (winograd_stride(count * weights.inputs) + winograd_stride(count * weights.outputs));
  }

  Block(const WinogradFilters& weights, const Window& window, const float* images, int64_t first,
        int64_t count, float* room)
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
    for (int64_t bundle = 0; bundle < weights_.bundles; ++bundle) {
      gemm({.a = before_ + point * before_stride_ + bundle * weights_.bundle_inputs,
            .a_stride = weights_.inputs,
            .panels = weights_.floats + weights_.panels_offset(point, bundle),
            .c = after_ + point * after_stride_ + bundle * weights_.bundle_outputs,
            .c_stride = weights_.outputs,
            .rows = count_,
            .columns = weights_.bundle_outputs,
            .depth = weights_.bundle_inputs,
            .has_more_panels = point + 1 < weights_.points()});
    }
  }

  /// `filters` is the slot of the weights as the model has them.
  void finish(int64_t patch, const Frame& frame, const Epilogue& epilogue, Slot filters, float* out) const {
    const int64_t channels = weights_.outputs;
    const int64_t pitch = epilogue.pitch(channels);
    const Offsets offsets = offsets_of(patch, pitch);
    const Finish finish = epilogue.finish(frame, 0, 0);
    if (!winograd_output(weights_.form(), after_ + patch * channels, after_stride_, channels,
                         weights_.floats + weights_.gains_offset(), offsets.data(), finish, out))
      convolve_directly(frame.read<float>(filters), pixels_of(patch), offsets, finish, out);
    if (epilogue.ends_in_registers()) return;
    for (const int64_t* row = offsets.data(); row < &offsets[weights_.tile * weights_.tile];
         row += weights_.tile) {
      const auto count = std::count_if(row, row + weights_.tile, [](int64_t offset) { return offset >= 0; });
      if (count > 0) epilogue.complete(frame, *row / pitch * channels, count, channels, channels, out + *row);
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
  Offsets offsets_of(int64_t patch, int64_t pitch) const {
    const auto& [unused, height, width] = window_.axes;
    const auto [image, top, left] = place_of(patch);
    Offsets offsets;
    int64_t* next = offsets.data();
    for (int64_t y = top; y < top + weights_.tile; ++y) {
      for (int64_t x = left; x < left + weights_.tile; ++x)
        *next++ = y < height.output && x < width.output
                      ? ((image * height.output + y) * width.output + x) * pitch
                      : -1;
    }
    return offsets;
  }

  /// The filters are the left factor, so they need no packing. Each result's window is a column of the right.
  void convolve_directly(const float* filters, const Pixels& pixels, const Offsets& offsets,
                         const Finish& finish, float* out) const {
    const int tile = weights_.tile;
    const int results = tile * tile;
    const int64_t inputs = weights_.inputs / weights_.groups;
    const int64_t outputs = weights_.outputs / weights_.groups;
    const int64_t depth = 9 * inputs;
    const int64_t width = panel_width();
    std::vector<float> sums(weights_.outputs * results);
    const Buffer windows(depth * round_up<int64_t>(results, width) * sizeof(float));
    std::fill_n(windows.data(), windows.size(), std::byte{});
    for (int64_t group = 0; group < weights_.groups; ++group) {
      for (int result = 0; result < results; ++result) {
        float* column = windows.as<float>() + result / width * width * depth + result % width;
        for (int tap = 0; tap < 9; ++tap) {
          const float* pixel = pixels[(result / tile + tap / 3) * weights_.side() + result % tile + tap % 3];
          for (int64_t input = 0; input < inputs; ++input)
            column[(input * 9 + tap) * width] = pixel[group * inputs + input];
        }
      }
      gemm({filters + group * outputs * depth, depth, windows.as<float>(), &sums[group * outputs * results],
            results, outputs, results, depth});
    }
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

  const WinogradFilters& weights_;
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
    const WinogradFilters weights(frame.weights()[0]);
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
  const bool is_plain_3x3 =
      sizes.size() == 4 && sizes[2] == 3 && sizes[3] == 3 && is_unit("strides") && is_unit("dilations");
  const int64_t groups = form.groups();
  if (!is_plain_3x3 || groups < 1 || sizes[0] % groups != 0 || sizes[0] * sizes[1] > kMostPairs) return {};
  const WinogradFilters bundled({WinogradFilters::layout_of(sizes, groups, 2)});
  if (groups == 1 ? std::min(sizes[0], sizes[1]) < kLeastChannels
                  : std::min(bundled.bundle_inputs, bundled.bundle_outputs) < kLeastBundleChannels ||
                        sizes[1] < kLeastGroupInputs)
    return {};

  const Value& map = *form.conv->output();
  const auto is_short = [&](int axis) {
    return map.rank() == 4 && map.dim(axis).is_constant() && map.dim(axis).value() < kLeastSideForLargeTiles;
  };
  const int tile = sizes[0] * sizes[1] > kMostPairsForLargeTiles || is_short(1) || is_short(2) ? 2 : 4;
  const WeightLayout layout = WinogradFilters::layout_of(sizes, groups, tile);
  weights.add(plain, layout, [&](const Tensor& elements, std::byte* packed) {
    WinogradFilters({layout}).pack(elements.bytes().data(), reinterpret_cast<float*>(packed), weights.pool());
  });
  const auto plan = [form](const Shapes& shapes) -> Thunk {
    return WinogradConv{Window(*form.conv, shapes),
                        Epilogue(form.epilogue, form.conv->output(), form.bias(), shapes),
                        shapes.slot(form.data()), shapes.slot(form.weights()), shapes.slot(form.result)};
  };
  return form.writing_at_any_pitch(plan);
}

}  // namespace skewline::cpu
