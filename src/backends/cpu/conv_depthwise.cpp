#include "backends/cpu/conv_form.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/strided_copy.h"
#include "backends/cpu/vector/depthwise.h"
#include "backends/cpu/window.h"

namespace skewline::cpu {
namespace {

/// Its weights are a Buffer of [taps, channels].
struct DepthwiseConv {
  Window window;
  Epilogue epilogue;
  Slot source;
  Slot result;

  void operator()(const Frame& frame) const {
    frame.pool().run_ranges(window.output_rows(),
                            rows_per_task(window.width().output * window.input_channels * 4),
                            [&](int64_t begin, int64_t end, int worker) {
                              auto* taps = frame.device().scratch<DepthwiseRun::Tap>(worker, window.taps());
                              for (int64_t row = begin; row < end; ++row) convolve_row(frame, row, taps);
                            });
  }

  // Pixels near an edge have fewer taps, and so make runs of their own.
  void convolve_row(const Frame& frame, int64_t row, DepthwiseRun::Tap* taps) const {
    const Window::Axis& width = window.width();
    const int64_t channels = window.input_channels;
    const auto* image = frame.read<float>(source);
    for (int64_t x = 0, end = 0; x < width.output; x = end) {
      const auto inside = width.taps_inside(x);
      for (end = x + 1; end < width.output && width.taps_inside(end) == inside;) ++end;
      int64_t count = 0;
      window.for_each_source_row(row, [&](int64_t from, int64_t first_tap) {
        for (int64_t tap = inside.first; tap < inside.second; ++tap) {
          taps[count++] = {image + (from * width.input + width.source(x, tap)) * channels,
                           frame.weights<Buffer>().as<float>() + (first_tap + tap) * channels};
        }
      });
      const int64_t offset = (row * width.output + x) * channels;
      depthwise({taps, count, end - x, channels, width.stride * channels, frame.write<float>(result) + offset,
                 epilogue.finish(frame, offset, 0),
                 width.dilation == 1 && inside.second - inside.first == 3});
    }
    epilogue.complete(frame, row * width.output * channels, width.output, channels, channels,
                      frame.write<float>(result));
  }
};

}  // namespace

Kernel load_depthwise_conv(const ConvForm& form, ThreadPool& pool) {
  const Tensor source = TensorStorage::transient(form.weights()->tensor);
  const int64_t channels = source.shape()[0];
  const int64_t taps = volume(source.shape(), 2);
  if (form.groups() != channels || source.shape()[1] != 1) return {};
  const auto weights = std::make_shared<const Buffer>(source.byte_size());
  StridedCopy({taps, channels}, {{1, taps}}, {{channels, 1}}, sizeof(float))
      .run(source.bytes().data(), weights->data(), pool);
  const auto plan = [form](const Shapes& shapes) -> Step {
    return DepthwiseConv{Window(*form.conv, shapes),
                         Epilogue(form.epilogue, form.conv->output(), form.bias(), shapes),
                         shapes.slot(form.data()), shapes.slot(form.result)};
  };
  return {plan, weights};
}

}  // namespace skewline::cpu
