#include "backends/cpu/conv/depthwise_rows.h"
#include "backends/cpu/vector/gemm.h"
#include "backends/cpu/vector/narrow_product.h"

namespace skewline::cpu {

void DepthwiseRows::add_filters(KernelWeights& weights, const Tensor& filters) {
  const DepthwiseFilters layout{filters.shape()[0], filters.shape()[1], volume(filters.shape(), 2)};
  weights.add(filters,
              {{"f32 depthwise"},
               {layout.channels, layout.group, layout.taps, panel_width()},
               layout.floats() * sizeof(float)},
              [&](const Tensor& elements, std::byte* packed) {
                layout.pack(elements.bytes().data(), reinterpret_cast<float*>(packed));
                flush_dead_weights(reinterpret_cast<float*>(packed), layout.floats());
              });
}

void DepthwiseRows::convolve(const Frame& frame, const PackedWeight& weights, int64_t row,
                             FunctionRef<const float*(int64_t)> source, DepthwiseTap* taps,
                             float* out) const {
  const Window::Axis& width = window.width();
  const int64_t channels = window.input_channels;
  const int64_t offset = row * output_row_floats();
  const auto run_of = [&](size_t tap_count, int64_t x, int64_t end) {
    return DepthwiseRun{{taps, tap_count},
                        {channels, weights.layout.parameters[1], window.taps()},
                        weights.as<float>(),
                        end - x,
                        width.stride,
                        out + x * channels,
                        epilogue.finish(frame, offset + x * channels, 0)};
  };
  const DepthwiseSlide slide{width.kernel, width.pad_before, width.input};
  if (width.dilation == 1 && can_slide(slide, width.stride, width.output, channels)) {
    size_t count = 0;
    window.for_each_source_row(
        row, [&](int64_t from, int64_t first_tap) { taps[count++] = {source(from), first_tap}; });
    slide_depthwise(run_of(count, 0, width.output), slide);
  } else {
    // Pixels near an edge have fewer taps, and so make other runs.
    for (int64_t x = 0, end = 0; x < width.output; x = end) {
      const auto inside = width.taps_inside(x);
      end = width.end_of_run(x);
      size_t count = 0;
      window.for_each_source_row(row, [&](int64_t from, int64_t first_tap) {
        const float* pixels = source(from);
        for (int64_t tap = inside.first; tap < inside.second; ++tap)
          taps[count++] = {pixels + width.source(x, tap) * channels, first_tap + tap};
      });
      depthwise(run_of(count, x, end));
    }
  }
  epilogue.complete(frame, offset, width.output, channels, channels, out);
}

void DepthwiseRows::convolve_images(const Frame& frame, const PackedWeight& weights, int64_t first,
                                    int64_t count, const float* in, float* out) const {
  const int64_t rows = window.axes[0].output * window.axes[1].output;
  const int64_t skipped = first * window.axes[0].input * window.axes[1].input;
  const auto input_row = [&](int64_t row) { return in + (row - skipped) * input_row_floats(); };
  frame.pool().run_ranges(count * rows, rows_per_task(4 * output_row_floats() * weights.layout.parameters[1]),
                          [&](int64_t begin, int64_t end, int worker) {
                            auto* taps = frame.device().scratch<DepthwiseTap>(worker, window.taps());
                            for (int64_t row = begin; row < end; ++row)
                              convolve(frame, weights, first * rows + row, input_row, taps,
                                       out + row * output_row_floats());
                          });
}

bool suits_depthwise_conv(const Node& conv, const Sizes& filters) {
  const int64_t groups = conv.attributes.integer("group", 1);
  const int64_t group = filters[1];
  // A long filter on one channel would use one lane of each vector.
  if (groups == 1 && is_narrow(filters[0], filters.back())) return false;
  return group > 0 && panel_width() / 2 % group == 0 && filters[0] % group == 0 &&
         filters[0] / group == groups && (groups > 1 || group == 1);
}

Kernel load_depthwise_conv(const ConvForm& form, KernelWeights& weights) {
  if (!form.is_depthwise()) return {};
  DepthwiseRows::add_filters(weights, form.weights()->tensor);
  const auto plan = [form](const Shapes& shapes) -> Thunk {
    return [rows = DepthwiseRows(form, shapes), source = shapes.slot(form.data()),
            result = shapes.slot(form.result)](const Frame& frame) {
      rows.convolve_images(frame, frame.weights()[0], 0, rows.window.batch, frame.read<float>(source),
                           frame.write<float>(result));
    };
  };
  return {plan};
}

}  // namespace skewline::cpu
