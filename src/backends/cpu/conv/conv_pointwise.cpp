#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/conv/window.h"
#include "backends/cpu/matmul/half_weights.h"
#include "backends/cpu/matmul/packed_matrix.h"
#include "backends/cpu/movement/strided_copy.h"

namespace skewline::cpu {
namespace {

/// Picks the pixels that a strided convolution reads. Nothing if it reads them all.
std::optional<StridedCopy> subsampling(const Window& window, int64_t pitch) {
  const auto& [depth, height, width] = window.axes;
  if (depth.stride == 1 && height.stride == 1 && width.stride == 1) return std::nullopt;
  const Sizes sizes{window.batch, depth.output, height.output, width.output, window.input_channels};
  Sizes strides = dense_strides({window.batch, depth.input, height.input, width.input, pitch});
  for (size_t axis = 0; axis < window.axes.size(); ++axis)
    strides[axis + 1] *= std::min(window.axes[axis].stride, window.axes[axis].input);
  return StridedCopy(sizes, {strides}, {dense_strides(sizes)}, sizeof(float));
}

}  // namespace

// With channels last, a 1x1 convolution is a product of the pixels and the weights.
Kernel load_pointwise_conv(const ConvForm& form, KernelWeights& weights) {
  if (!form.is_pointwise()) return {};
  const Sizes& sizes = form.weights()->tensor.shape();
  pack_filters(weights, form.weights()->tensor, kept_type(*form.conv));
  const auto plan = [form, columns = sizes[0]](const Shapes& shapes) -> Thunk {
    const int64_t pitch = shapes.pitch(form.data()).value();
    return [pitch, picker = subsampling(Window(*form.conv, shapes), pitch),
            epilogue = Epilogue(form.epilogue, form.conv->output(), form.bias(), shapes),
            source = shapes.slot(form.data()), result = shapes.slot(form.result),
            pixels = shapes.count(form.result) / columns](const Frame& frame) {
      const PackedMatrix packed(frame.weights()[0]);
      PackedMatrix::Rows rows{frame.read<float>(source), pitch};
      if (picker) {
        auto* picked = frame.device().shared_scratch<float>(pixels * packed.depth());
        picker->run(frame.bytes(source), reinterpret_cast<std::byte*>(picked), frame.pool());
        rows = {picked, packed.depth()};
      }
      packed.multiply(frame, rows, pixels, epilogue, frame.write<float>(result));
    };
  };
  return {.plan = plan, .takes_strides = takes_pitches(*form.conv, form.result)};
}

}  // namespace skewline::cpu
