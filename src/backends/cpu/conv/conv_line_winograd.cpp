#include <algorithm>

#include "backends/cpu/conv/conv_direct.h"
#include "backends/cpu/vector/winograd.h"
#include "device/caches.h"

// A long convolution along one axis, as in a vocoder. Its filters are cut into pieces of four taps, and each
// piece gives four results in 7 products rather than 16. The next piece reads the next patch, so one
// transform of the input serves all pieces, and their sum is taken by the product. With a dilation of d, the
// results of a patch are d apart, and a group of d patches covers 4d pixels.
namespace skewline::cpu {
namespace {

constexpr WinogradForm kForm = WinogradForm::Line4;
constexpr int kTile = 4;
constexpr int kPoints = 7;

/// With fewer channels the transforms cost what the products save. With more, lines are short.
constexpr int64_t kLeastChannels = 16;
constexpr int64_t kMostPairs = 256 * 256;
constexpr int64_t kMostDilation = 32;
/// Fewer patches take less time than transforming the filters.
constexpr int64_t kLeastPatches = 8 * kTileRows;

/// The transformed filters are the panels of each point, then the gain of each output, then a pixel of zeros.
/// They are twice the size of the plain ones, and a long line pays for making them anew, so they are not
/// kept.
struct Filters {
  int64_t outputs;
  int64_t inputs;
  int64_t taps;

  int64_t pieces() const { return divide_up<int64_t>(taps, kTile); }
  int64_t depth() const { return pieces() * inputs; }
  int64_t floats_per_point() const { return winograd_stride(depth() * round_up(outputs, panel_width())); }
  int64_t gains_offset() const { return kPoints * floats_per_point(); }
  int64_t zeros_offset() const { return gains_offset() + outputs; }
  int64_t floats() const { return zeros_offset() + inputs; }

  /// Each of the `panels` has all inputs for each tap.
  void transform(const float* panels, float* transformed, Device& device) const {
    const int64_t width = panel_width();
    const int64_t tap_floats = inputs * width;
    device.pool().run(divide_up(outputs, width), [&](int64_t panel, int worker) {
      const float* plain = panels + panel * taps * tap_floats;
      winograd_gains(plain, inputs * taps, width, std::min(width, outputs - panel * width),
                     transformed + gains_offset() + panel * width);
      for (int64_t piece = 0; piece < pieces(); ++piece) {
        const float* own = plain + piece * kTile * tap_floats;
        if (const int64_t left = taps - piece * kTile; left < kTile) {
          auto* padded = device.scratch<float>(worker, kTile * tap_floats);
          std::fill(std::copy_n(own, left * tap_floats, padded), padded + kTile * tap_floats, 0.0F);
          own = padded;
        }
        winograd_weights(kForm, own, tap_floats, tap_floats,
                         transformed + (panel * pieces() + piece) * tap_floats, floats_per_point());
      }
    });
    std::fill_n(transformed + zeros_offset(), inputs, 0.0F);
  }
};

class LineWinogradConv {
 public:
  LineWinogradConv(DirectConv direct, const Filters& filters)
      : direct_(std::move(direct)), filters_(filters), dilation_(line().dilation) {
    for (int64_t piece = 0; piece < filters.pieces(); ++piece)
      runs_.push_back(piece * dilation_ * filters.inputs);
  }

  void operator()(const Frame& frame) const {
    auto* weights = frame.device().shared_scratch<float>(filters_.floats());
    filters_.transform(frame.weights()[0].as<float>(), weights, frame.device());
    const int64_t groups = divide_up(line().output, kTile * dilation_);
    const int64_t fitting =
        std::max(kLeastPatches, second_level_floats() / 4 / (kPoints * (filters_.inputs + filters_.outputs)));
    const int64_t blocks =
        std::min(groups, round_up<int64_t>(divide_up(groups * dilation_, fitting), frame.pool().size()));
    frame.pool().run(direct_.window.batch * blocks, [&](int64_t task, int worker) {
      const int64_t block = task % blocks;
      convolve(frame, weights, task / blocks, groups * block / blocks, groups * (block + 1) / blocks, worker);
    });
  }

 private:
  const Window::Axis& line() const { return direct_.window.width(); }
  int64_t first_result_of(int64_t patch) const {
    return patch / dilation_ * kTile * dilation_ + patch % dilation_;
  }

  void convolve(const Frame& frame, const float* weights, int64_t image, int64_t first_group,
                int64_t end_group, int worker) const {
    const auto [outputs, inputs, taps] = filters_;
    const int64_t first = first_group * dilation_;
    const int64_t count = (end_group - first_group) * dilation_;
    const int64_t read = count + (filters_.pieces() - 1) * dilation_;
    const int64_t before_stride = winograd_stride(read * inputs);
    const int64_t after_stride = winograd_stride(count * outputs);
    auto* before = frame.device().scratch<float>(worker, kPoints * (before_stride + after_stride));
    float* after = before + kPoints * before_stride;

    const float* samples = frame.read<float>(direct_.source) + image * line().input * inputs;
    for (int64_t patch = 0; patch < read; ++patch) {
      std::array<const float*, kPoints> pixels;
      int64_t x = line().source(first_result_of(first + patch), 0);
      for (const float*& pixel : pixels) {
        pixel = x >= 0 && x < line().input ? samples + x * inputs : weights + filters_.zeros_offset();
        x += dilation_;
      }
      winograd_input(kForm, pixels.data(), inputs, before + patch * inputs, before_stride);
    }
    for (int point = 0; point < kPoints; ++point) {
      gemm({.a = before + point * before_stride,
            .a_stride = inputs,
            .panels = weights + point * filters_.floats_per_point(),
            .c = after + point * after_stride,
            .c_stride = outputs,
            .rows = count,
            .columns = outputs,
            .depth = filters_.depth(),
            .has_more_panels = point + 1 < kPoints,
            .runs = runs_});
    }

    auto* out = frame.write<float>(direct_.result);
    const Finish finish = direct_.epilogue.finish(frame, 0, 0);
    const auto offset_of = [&](int64_t x) { return (image * line().output + x) * filters_.outputs; };
    std::vector<int64_t> spoilt;
    for (int64_t patch = 0; patch < count; ++patch) {
      std::array<int64_t, kTile> offsets;
      const int64_t left = first_result_of(first + patch);
      for (int64_t index = 0, x = left; index < kTile; ++index, x += dilation_)
        offsets[index] = x < line().output ? offset_of(x) : -1;
      if (!winograd_output(kForm, after + patch * outputs, after_stride, outputs,
                           weights + filters_.gains_offset(), offsets.data(), finish, out))
        spoilt.push_back((first + patch) / dilation_);
    }
    const auto pixels_of = [&](int64_t group, int64_t end) {
      const int64_t x = group * kTile * dilation_;
      return PackedMatrix::Block{x, std::min(end * kTile * dilation_, line().output) - x, 0,
                                 filters_.outputs};
    };
    const PackedMatrix::Block whole = pixels_of(first_group, end_group);
    direct_.epilogue.complete(frame, offset_of(whole.row), whole.rows, outputs, outputs,
                              out + offset_of(whole.row));
    spoilt.erase(std::unique(spoilt.begin(), spoilt.end()), spoilt.end());
    for (const int64_t group : spoilt) direct_.convolve(frame, image, pixels_of(group, group + 1), worker);
  }

  DirectConv direct_;
  Filters filters_;
  int64_t dilation_;
  std::vector<int64_t> runs_;
};

}  // namespace

Kernel load_line_winograd_conv(const ConvForm& form, KernelWeights& weights) {
  const Sizes& sizes = form.weights()->tensor.shape();
  if (sizes.size() != 3 || form.groups() != 1 || form.conv->attributes.integers("strides", {1}) != Ints{1})
    return {};
  const Filters filters{sizes[0], sizes[1], sizes[2]};
  if (filters.taps < 3 || std::min(filters.outputs, filters.inputs) < kLeastChannels ||
      filters.outputs * filters.inputs > kMostPairs)
    return {};
  const Kernel direct = load_direct_conv(form, weights);
  return {[=](const Shapes& shapes) -> Thunk {
    const Window::Axis line = Window(*form.conv, shapes).width();
    if (line.dilation > kMostDilation || line.output < kTile * (kLeastPatches + 8 * line.dilation))
      return direct.plan(shapes);
    return LineWinogradConv(DirectConv(form, shapes), filters);
  }};
}

}  // namespace skewline::cpu
