#include <algorithm>

#include "backends/cpu/conv/depthwise_rows.h"
#include "backends/cpu/matmul/packed_matrix.h"

namespace skewline::cpu {
namespace {

/// Only the rows that one window covers exist at a time, so the wide tensors never leave the cache.
struct ConvBlock {
  std::optional<Epilogue> expanding;
  DepthwiseRows rows;
  std::optional<Epilogue> projecting;
  Slot source;
  Slot result;

  void operator()(const Frame& frame) const {
    // Each task expands again the rows that it shares with the one before.
    constexpr int64_t kLeastRows = 14;
    const int64_t count = rows.window.output_rows();
    const int64_t threads = frame.pool().size();
    const int64_t tasks =
        threads == 1 ? 1 : threads * std::clamp<int64_t>(count / kLeastRows / threads, 1, 4);
    frame.pool().run(tasks, [&](int64_t task, int worker) {
      run(frame, count * task / tasks, count * (task + 1) / tasks, worker);
    });
  }

  void run(const Frame& frame, int64_t begin, int64_t end, int worker) const {
    const KernelWeights& weights = frame.weights();
    const size_t depthwise = expanding ? 1 : 0;
    const auto& [unused, height, width] = rows.window.axes;
    const int64_t channels = rows.window.input_channels;
    const int64_t ring_rows = expanding ? (height.kernel - 1) * height.dilation + 1 : 0;
    auto* ring =
        frame.device().scratch<float>(worker, ring_rows * rows.input_row_floats() + rows.output_row_floats());
    float* middle = ring + ring_rows * rows.input_row_floats();
    std::vector<int64_t> held(ring_rows, -1);
    std::vector<DepthwiseRun::Tap> taps(rows.window.taps());
    const auto input_row = [&, image = frame.read<float>(source)](int64_t row) -> const float* {
      if (!expanding) return image + row * rows.input_row_floats();
      float* expanded = ring + row % ring_rows * rows.input_row_floats();
      if (std::exchange(held[row % ring_rows], row) != row) {
        const PackedMatrix matrix(weights[0]);
        matrix.multiply_block(frame, image + row * width.input * matrix.depth(),
                              {row * width.input, width.input, 0, channels}, *expanding, expanded);
      }
      return expanded;
    };
    const int64_t columns = projecting ? PackedMatrix(weights[depthwise + 1]).columns() : channels;
    for (int64_t row = begin; row < end; ++row) {
      float* out = frame.write<float>(result) + row * width.output * columns;
      rows.convolve(frame, weights[depthwise], row, input_row, taps.data(), projecting ? middle : out);
      if (projecting)
        PackedMatrix(weights[depthwise + 1])
            .multiply_block(frame, middle, {row * width.output, width.output, 0, columns}, *projecting, out);
    }
  }
};

}  // namespace

Kernel load_conv_block(const std::vector<ConvForm>& forms, KernelWeights& weights) {
  const bool expands = !forms.front().is_depthwise();
  const bool projects = !forms.back().is_depthwise();
  for (const ConvForm& form : forms)
    (form.is_depthwise() ? DepthwiseRows::add_filters : PackedMatrix::add_filters)(weights,
                                                                                   form.weights()->tensor);
  const auto plan = [=](const Shapes& shapes) -> Thunk {
    const auto epilogue = [&](bool is_there, const ConvForm& form) {
      return is_there ? std::make_optional<Epilogue>(form.epilogue, form.conv->output(), form.bias(), shapes)
                      : std::nullopt;
    };
    return ConvBlock{epilogue(expands, forms.front()), DepthwiseRows(forms[expands ? 1 : 0], shapes),
                     epilogue(projects, forms.back()), shapes.slot(forms.front().data()),
                     shapes.slot(forms.back().result)};
  };
  return {plan};
}

}  // namespace skewline::cpu
