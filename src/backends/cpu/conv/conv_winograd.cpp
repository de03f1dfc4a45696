#include <algorithm>

#include "backends/cpu/conv/planned_conv.h"
#include "backends/cpu/conv/winograd_filters.h"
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
/// Groups are convolutions of their own, so a block takes only about this many of their channels.
constexpr int64_t kSliceChannels = 64;
/// Up to this many patches are one block, so that the weights are read only once.
constexpr int64_t kFewPatches = 64;

/// With wider gaps, a phase of a usual map would not fill a patch.
constexpr int64_t kWidestDilation = 4;

/// Along an axis. A dilated convolution is a plain one in each phase, which is the results that lie a whole
/// number of dilations apart.
int64_t patches_along(const Window::Axis& axis, int64_t tile) {
  const int64_t span = tile * axis.dilation;
  return axis.output / span * axis.dilation + std::min(axis.output % span, axis.dilation);
}

int64_t first_result_of(int64_t patch, const Window::Axis& axis, int64_t tile) {
  return axis.dilation == 1 ? patch * tile
                            : patch / axis.dilation * tile * axis.dilation + patch % axis.dilation;
}

int64_t planes_of(const Sizes& filters) { return volume(filters, 2, filters.size() - 2); }
int64_t pairs_of(const Sizes& filters) { return filters[0] * filters[1] * planes_of(filters); }

/// Some patches, and some bundles of their channels.
struct Extent {
  int64_t first;
  int64_t count;
  int64_t first_bundle;
  int64_t bundles;
};

/// An extent on its way through one convolution.
class Block {
 public:
  static int64_t floats_for(const Extent& extent, const WinogradFilters& weights) {
    const int64_t count = extent.count * extent.bundles;
    return weights.points() *
           (winograd_stride(count * weights.bundle_inputs) + winograd_stride(count * weights.bundle_outputs));
  }

  Block(const WinogradFilters& weights, const Window& window, const float* images, const Extent& extent,
        float* room)
      : weights_(weights),
        window_(window),
        images_(images + extent.first_bundle * weights.bundle_inputs),
        extent_(extent),
        inputs_(extent.bundles * weights.bundle_inputs),
        outputs_(extent.bundles * weights.bundle_outputs),
        first_output_(extent.first_bundle * weights.bundle_outputs),
        before_stride_(winograd_stride(extent.count * inputs_)),
        after_stride_(winograd_stride(extent.count * outputs_)),
        before_(room),
        after_(before_ + weights.points() * before_stride_),
        across_(patches_along(window.axes[2], weights.tile)),
        down_(patches_along(window.axes[1], weights.tile)) {}

  void transform(int64_t patch) const {
    const int64_t channels = inputs_ / planes();
    for (int64_t plane = 0; plane < planes(); ++plane)
      winograd_input(weights_.form(), pixels_of(patch, plane).data(), channels,
                     before_ + patch * inputs_ + plane * channels, before_stride_);
  }

  void multiply(int64_t point) const {
    // Bundles of one panel each go in one call.
    const int64_t at_once = weights_.bundle_outputs == panel_width() ? extent_.bundles : 1;
    for (int64_t bundle = 0; bundle < extent_.bundles; bundle += at_once) {
      gemm({.a = before_ + point * before_stride_ + bundle * weights_.bundle_inputs,
            .a_stride = inputs_,
            .panels = weights_.floats + weights_.panels_offset(point, extent_.first_bundle + bundle),
            .c = after_ + point * after_stride_ + bundle * weights_.bundle_outputs,
            .c_stride = outputs_,
            .rows = extent_.count,
            .columns = at_once * weights_.bundle_outputs,
            .depth = weights_.bundle_inputs,
            .has_more_panels = point + 1 < weights_.points(),
            .a_step = at_once > 1 ? weights_.bundle_inputs : 0});
    }
  }

  /// `filters` is the slot of the weights as the model has them.
  void finish(int64_t patch, const Frame& frame, const Epilogue& epilogue, Slot filters,
              float* result) const {
    const int64_t width = weights_.outputs;
    const int64_t pitch = epilogue.pitch(width);
    const Offsets offsets = offsets_of(patch, pitch);
    const Finish finish = epilogue.finish(frame, first_output_, first_output_);
    float* out = result + first_output_;
    if (!winograd_output(weights_.form(), after_ + patch * outputs_, after_stride_, outputs_,
                         weights_.floats + weights_.gains_offset() + first_output_, offsets.data(), finish,
                         out))
      convolve_directly(frame.read<float>(filters), patch, offsets, finish, out);
    if (epilogue.ends_in_registers()) return;
    const int adjacent = window_.width().dilation == 1 ? weights_.tile : 1;
    for (const int64_t* row = offsets.data(); row < &offsets[weights_.tile * weights_.tile];
         row += adjacent) {
      const auto count = std::count_if(row, row + adjacent, [](int64_t offset) { return offset >= 0; });
      if (count > 0)
        epilogue.complete(frame, *row / pitch * width + first_output_, count, outputs_, width, out + *row);
    }
  }

 private:
  using Pixels = std::array<const float*, kMostWinogradPoints>;
  using Offsets = std::array<int64_t, kMostWinogradPoints>;

  /// Of the window, which has several only in a volume.
  int64_t planes() const { return window_.axes[0].kernel; }

  /// Its plane among all of the result, and its first result's row and column.
  std::array<int64_t, 3> place_of(int64_t patch) const {
    const int64_t index = extent_.first + patch;
    return {index / across_ / down_, first_result_of(index / across_ % down_, window_.axes[1], weights_.tile),
            first_result_of(index % across_, window_.axes[2], weights_.tile)};
  }

  Pixels pixels_of(int64_t patch, int64_t plane) const {
    const auto& [depth, height, width] = window_.axes;
    const auto [own, top, left] = place_of(patch);
    const int64_t z = depth.source(own % depth.output, plane);
    const int64_t image = own / depth.output * depth.input + z;
    const bool has_plane = z >= 0 && z < depth.input;
    Pixels pixels;
    for (int row = 0; row < weights_.side(); ++row) {
      for (int column = 0; column < weights_.side(); ++column) {
        const int64_t y = height.source(top, row);
        const int64_t x = width.source(left, column);
        const bool is_inside = has_plane && y >= 0 && y < height.input && x >= 0 && x < width.input;
        pixels[row * weights_.side() + column] =
            is_inside ? images_ + ((image * height.input + y) * width.input + x) * window_.input_channels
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
    for (int64_t y = top; y < top + weights_.tile * height.dilation; y += height.dilation) {
      for (int64_t x = left; x < left + weights_.tile * width.dilation; x += width.dilation)
        *next++ = y < height.output && x < width.output
                      ? ((image * height.output + y) * width.output + x) * pitch
                      : -1;
    }
    return offsets;
  }

  /// The filters are the left factor, so they need no packing. Each result's window is a column of the right.
  void convolve_directly(const float* filters, int64_t patch, const Offsets& offsets, const Finish& finish,
                         float* out) const {
    const int tile = weights_.tile;
    const int results = tile * tile;
    const int64_t inputs = weights_.inputs / weights_.groups;
    const int64_t outputs = weights_.outputs / weights_.groups;
    const int64_t depth = 9 * inputs;
    const int64_t width = panel_width();
    std::vector<float> sums(outputs_ * results);
    const Buffer windows(depth * round_up<int64_t>(results, width) * sizeof(float));
    std::fill_n(windows.data(), windows.size(), std::byte{});
    for (int64_t group = 0; group < outputs_ / outputs; ++group) {
      for (int64_t plane = 0; plane < planes(); ++plane) {
        const Pixels pixels = pixels_of(patch, plane);
        for (int result = 0; result < results; ++result) {
          float* column = windows.as<float>() + result / width * width * depth + result % width;
          for (int tap = 0; tap < 9; ++tap) {
            const float* pixel =
                pixels[(result / tile + tap / 3) * weights_.side() + result % tile + tap % 3];
            for (int64_t input = 0; input < inputs / planes(); ++input)
              column[((input * planes() + plane) * 9 + tap) * width] = pixel[group * inputs + input];
          }
        }
      }
      gemm({filters + (first_output_ + group * outputs) * depth, depth, windows.as<float>(),
            &sums[group * outputs * results], results, outputs, results, depth});
    }
    for (int result = 0; result < results; ++result) {
      const int64_t offset = offsets[result];
      for (int64_t channel = 0; offset >= 0 && channel < outputs_; ++channel)
        out[offset + channel] = finish.of(sums[channel * results + result], offset, channel);
    }
  }

  const WinogradFilters& weights_;
  const Window& window_;
  const float* images_;
  Extent extent_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t first_output_;
  int64_t before_stride_;
  int64_t after_stride_;
  float* before_;
  float* after_;
  int64_t across_;
  int64_t down_;
};

struct WinogradConv : PlannedConv {
  Slot filters;

  void operator()(const Frame& frame) const {
    const WinogradFilters weights(frame.weights()[0]);
    const auto* images = frame.read<float>(source);
    auto* out = frame.write<float>(result);
    ThreadPool& pool = frame.pool();
    const int64_t patches = window.batch * window.axes[0].output *
                            patches_along(window.axes[1], weights.tile) *
                            patches_along(window.axes[2], weights.tile);
    if (patches <= kFewPatches && weights.bundles == 1) {
      const Extent all{0, patches, 0, 1};
      const Block block(weights, window, images, all,
                        frame.device().shared_scratch<float>(Block::floats_for(all, weights)));
      pool.run(patches, [&](int64_t patch, int) { block.transform(patch); });
      pool.run(weights.points(), [&](int64_t point, int) { block.multiply(point); });
      pool.run(patches, [&](int64_t patch, int) { block.finish(patch, frame, epilogue, filters, out); });
      return;
    }
    const int64_t bundles = std::min(divide_up(kSliceChannels, weights.bundle_outputs), weights.bundles);
    const int64_t slices = divide_up(weights.bundles, bundles);
    const int64_t channels = bundles * (weights.bundle_inputs + weights.bundle_outputs);
    const int64_t fitting = std::max(kBlockFloats / (weights.points() * channels), 2 * kTileRows);
    const int64_t unit = slices < pool.size() ? int64_t{pool.size()} : 1;
    const int64_t blocks = std::min(patches, round_up(divide_up(patches, fitting), unit));
    pool.run(blocks * slices, [&](int64_t task, int worker) {
      const int64_t first = patches * (task / slices) / blocks;
      const int64_t count = patches * (task / slices + 1) / blocks - first;
      const int64_t first_bundle = task % slices * bundles;
      const Extent extent{first, count, first_bundle, std::min(bundles, weights.bundles - first_bundle)};
      const Block block(weights, window, images, extent,
                        frame.device().scratch<float>(worker, Block::floats_for(extent, weights)));
      for (int64_t patch = 0; patch < count; ++patch) block.transform(patch);
      for (int point = 0; point < weights.points(); ++point) block.multiply(point);
      for (int64_t patch = 0; patch < count; ++patch) block.finish(patch, frame, epilogue, filters, out);
    });
  }
};

}  // namespace

bool suits_winograd_conv(const Node& conv, const Sizes& filters) {
  if (filters.size() != 4 && filters.size() != 5) return false;
  const size_t rank = filters.size() - 2;
  const Ints strides = conv.attributes.integers("strides", Ints(rank, 1));
  const Ints dilations = conv.attributes.integers("dilations", Ints(rank, 1));
  if (strides.size() != rank || dilations.size() != rank) return false;
  for (size_t axis = rank - 2; axis < rank; ++axis) {
    if (filters[2 + axis] != 3 || strides[axis] != 1 || dilations[axis] > kWidestDilation) return false;
  }
  const int64_t groups = conv.attributes.integer("group", 1);
  if (groups < 1 || filters[0] % groups != 0 || pairs_of(filters) > kMostPairs ||
      (groups > 1 && planes_of(filters) > 1))
    return false;
  if (groups == 1) return std::min(filters[0], filters[1]) >= kLeastChannels;
  const WinogradFilters bundled({WinogradFilters::layout_of(filters, groups, 2)});
  return filters[1] >= kLeastGroupInputs &&
         std::min(bundled.bundle_inputs, bundled.bundle_outputs) >= kLeastBundleChannels;
}

Kernel load_winograd_conv(const ConvForm& form, KernelWeights& weights) {
  const Tensor& plain = form.weights()->tensor;
  const Sizes& sizes = plain.shape();
  if (!suits_winograd_conv(*form.conv, sizes)) return {};

  const Value& map = *form.conv->output();
  const Ints dilations = form.conv->attributes.integers("dilations", {1, 1});
  const auto is_short = [&](int from_end) {
    if (map.rank() != std::ssize(sizes)) return false;
    const Dim& side = map.dim(-1 - from_end);
    return side.is_constant() && side.value() < kLeastSideForLargeTiles * dilations.end()[-from_end];
  };
  const int tile = pairs_of(sizes) > kMostPairsForLargeTiles || is_short(1) || is_short(2) ? 2 : 4;
  const WeightLayout layout = WinogradFilters::layout_of(sizes, form.groups(), tile);
  weights.add(plain, layout, [&](const Tensor& elements, std::byte* packed) {
    WinogradFilters({layout}).pack(elements.bytes().data(), planes_of(sizes),
                                   reinterpret_cast<float*>(packed), weights.pool());
  });
  const auto plan = [form](const Shapes& shapes) -> Thunk {
    return WinogradConv{{form, shapes}, shapes.slot(form.weights())};
  };
  return form.writing_at_any_pitch(plan);
}

}  // namespace skewline::cpu
