#include <algorithm>

#include "backends/cpu/conv/window.h"
#include "backends/cpu/quantized/product/integer_product.h"
#include "base/fail.h"

namespace skewline::cpu {
namespace {

/// How many taps follow each other in memory: a row of them, or one.
int64_t segment_taps(const Node& conv, const Sizes& filters) {
  const Ints dilations = conv.attributes.integers("dilations", {1});
  const bool joins_rows =
      conv.attributes.integer("group", 1) == 1 && !dilations.empty() && dilations.back() == 1;
  return joins_rows ? std::max<int64_t>(filters.back(), 1) : 1;
}

/// Short segments, such as those of a picture's three channels, are gathered into one.
MatrixOrder conv_order(const Node& conv, const Sizes& filters) {
  const int64_t groups = conv.attributes.integer("group", 1);
  if (groups < 1 || filters[0] % groups != 0)
    fail<ModelError>("{} cannot have {} groups for {} filters", conv.describe(), groups, filters[0]);
  const int64_t taps = volume(filters, 2);
  const int64_t joined = segment_taps(conv, filters);
  return {groups, filters[0] / groups, filters[1], taps, joined * filters[1] < kRowSlack ? 1 : taps / joined};
}

/// Each window is read where it lies, in a copy of the image that has its padding if it needs any.
class QuantizedConv {
 public:
  QuantizedConv(const ProductForm& form, const IntegerMicrokernel& kernel, const Shapes& shapes)
      : window_(*form.product, shapes),
        matrix_(conv_order(*form.product, shapes.sizes(form.weights())), kernel),
        plan_(form, shapes),
        data_(shapes.slot(form.data())),
        weights_(form.weights()->is_constant() ? kNoSlot : shapes.slot(form.weights())) {
    const MatrixOrder& order = matrix_.order();
    const int64_t joined = segment_taps(*form.product, shapes.sizes(form.weights()));
    gathered_bytes_ = order.taps / joined > order.segments ? joined * order.channels : 0;
    is_copied_ = gathered_bytes_ > 0 || joined * order.channels % 4 != 0;
    for (size_t index = 0; const Window::Axis& axis : window_.axes) {
      padded_[index++] = axis.pad_before + axis.input + axis.pad_after;
      is_copied_ = is_copied_ || axis.pad_before + axis.pad_after > 0;
    }
    // This throws if the padded image would be too large.
    element_count(Sizes{window_.batch, padded_[0], padded_[1], padded_[2],
                        std::max<int64_t>(window_.input_channels, 1)});
    const auto& [depth, height, width] = window_.axes;
    for (int64_t tap = 0; tap < order.taps; ++tap) {
      taps_.push_back(pixel_at(0, tap / width.kernel / height.kernel * depth.dilation,
                               tap / width.kernel % height.kernel * height.dilation,
                               tap % width.kernel * width.dilation));
      if (tap % joined == 0) segments_.push_back(taps_.back() * window_.input_channels);
    }
  }

  void operator()(const Frame& frame) const {
    const IntegerEpilogue epilogue = plan_.bind(frame);
    const int64_t pixels = pixel_at(window_.batch, 0, 0, 0);
    const size_t packed_bytes = weights_ == kNoSlot ? 0 : matrix_.byte_size();
    const size_t sum_bytes = round_up(pixels * matrix_.order().groups * sizeof(int32_t), kCacheLine);
    const std::byte* packed = weights_ == kNoSlot ? frame.weights()[0].as<std::byte>() : nullptr;
    const bool needs_sums = !packed || epilogue.has_weight_zeros(IntegerMatrix::shift(packed));
    const size_t image_start = packed_bytes + (needs_sums ? sum_bytes : 0);
    auto* scratch = frame.device().shared_scratch<std::byte>(
        image_start + (is_copied_ ? pixels * window_.input_channels + kRowSlack : 0));
    if (!packed) {
      matrix_.pack(frame.bytes(weights_), epilogue.weight_type, scratch, &frame.pool());
      packed = scratch;
    }
    auto* sums = needs_sums ? reinterpret_cast<int32_t*>(scratch + packed_bytes) : nullptr;
    const uint8_t* image =
        stage(frame, epilogue.data_zero, reinterpret_cast<uint8_t*>(scratch + image_start), sums);

    const auto locate_rows = [&](int64_t group, int64_t first, std::span<const uint8_t*> starts,
                                 int32_t* row_sums) { locate(image, sums, group, first, starts, row_sums); };
    multiply({0, window_.output_rows() * window_.width().output, segments_, locate_rows, gathered_bytes_},
             matrix_, packed, epilogue, {frame.device()});
  }

 private:
  int64_t pixel_at(int64_t image, int64_t z, int64_t y, int64_t x) const {
    return ((image * padded_[0] + z) * padded_[1] + y) * padded_[2] + x;
  }

  /// Returns the padded image, and fills in the sum of each group of each of its pixels.
  const uint8_t* stage(const Frame& frame, uint8_t zero, uint8_t* copy, int32_t* sums) const {
    const auto* source = reinterpret_cast<const uint8_t*>(frame.bytes(data_));
    const uint8_t* image = is_copied_ ? copy : source;
    if (!is_copied_ && !sums) return image;
    const int64_t channels = window_.input_channels;
    const int64_t groups = matrix_.order().groups;
    const auto stage_pixels = [&](int64_t begin, int64_t end, int) {
      if (is_copied_) pad(source, zero, begin, end, copy);
      if (sums)
        sum_runs(image + begin * channels, (end - begin) * groups, channels / groups, sums + begin * groups);
    };
    frame.pool().run_ranges(pixel_at(window_.batch, 0, 0, 0), rows_per_task(channels) * 4, stage_pixels);
    return image;
  }

  /// Writes pixels [begin, end) of the padded image.
  void pad(const uint8_t* source, uint8_t zero, int64_t begin, int64_t end, uint8_t* image) const {
    const auto& [depth, height, width] = window_.axes;
    const int64_t channels = window_.input_channels;
    for (int64_t row = begin / padded_[2]; row * padded_[2] < end; ++row) {
      const int64_t y = row % padded_[1] - height.pad_before;
      const int64_t z = row / padded_[1] % padded_[0] - depth.pad_before;
      const bool is_inside = y >= 0 && y < height.input && z >= 0 && z < depth.input;
      const int64_t first = std::max(begin, row * padded_[2]);
      const int64_t last = std::min(end, (row + 1) * padded_[2]);
      const int64_t origin = row * padded_[2] + width.pad_before;
      const int64_t from = std::clamp(origin, first, last);
      const int64_t to = is_inside ? std::clamp(origin + width.input, first, last) : from;
      std::fill(image + first * channels, image + from * channels, zero);
      std::fill(image + to * channels, image + last * channels, zero);
      if (from == to) continue;
      const int64_t source_row = (row / padded_[1] / padded_[0] * depth.input + z) * height.input + y;
      std::copy_n(source + (source_row * width.input + from - origin) * channels, (to - from) * channels,
                  image + from * channels);
    }
  }

  void locate(const uint8_t* image, const int32_t* pixel_sums, int64_t group, int64_t first,
              std::span<const uint8_t*> starts, int32_t* row_sums) const {
    const auto& [depth, height, width] = window_.axes;
    const int64_t groups = matrix_.order().groups;
    const uint8_t* group_start = image + group * matrix_.order().channels;
    int64_t x = first % width.output;
    for (int64_t row = first / width.output, done = 0; done < std::ssize(starts); ++row, x = 0) {
      const int64_t origin =
          pixel_at(row / height.output / depth.output, row / height.output % depth.output * depth.stride,
                   row % height.output * height.stride, 0);
      for (; x < width.output && done < std::ssize(starts); ++x, ++done) {
        const int64_t pixel = origin + x * width.stride;
        starts[done] = group_start + pixel * window_.input_channels;
        if (!row_sums) continue;
        uint32_t sum = 0;
        for (const int64_t tap : taps_) sum += pixel_sums[(pixel + tap) * groups + group];
        row_sums[done] = static_cast<int32_t>(sum);
      }
    }
  }

  Window window_;
  IntegerMatrix matrix_;
  EpiloguePlan plan_;
  Slot data_;
  /// kNoSlot if they are packed already.
  Slot weights_;
  int64_t gathered_bytes_;
  bool is_copied_;
  std::array<int64_t, 3> padded_{};
  /// From the first pixel of a window: the taps in pixels, and the segments in bytes.
  std::vector<int64_t> taps_;
  std::vector<int64_t> segments_;
};

}  // namespace

Kernel load_quantized_conv(const ProductForm& form, KernelWeights& weights) {
  if (Kernel depthwise = load_quantized_depthwise(form, weights); depthwise.plan) return depthwise;
  const IntegerMicrokernel& kernel = integer_microkernel();
  if (const Tensor& filters = form.weights()->tensor)
    IntegerMatrix(conv_order(*form.product, filters.shape()), kernel)
        .add_to(weights, filters, form.weight_zeros());
  return {[form, &kernel](const Shapes& shapes) -> Thunk { return QuantizedConv(form, kernel, shapes); },
          form.overwritten()};
}

}  // namespace skewline::cpu
