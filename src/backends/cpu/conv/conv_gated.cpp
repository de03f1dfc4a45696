// The end of a squeeze-and-excite block: a factor for each image and channel, and then a pointwise
// convolution. The factors go into a copy of the weights, which is far smaller than a large map.
#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/matmul/half_weights.h"
#include "backends/cpu/matmul/packed_matrix.h"
#include "backends/cpu/vector/rows.h"
#include "ops/fused.h"

namespace skewline::cpu {
namespace {

/// What is scaled must stay in the cache.
constexpr int64_t kMostScaledFloats = 1 << 17;

class GatedConv {
 public:
  GatedConv(const ConvForm& form, const Value* map, const Value* gate, const Shapes& shapes)
      : epilogue_(form.epilogue, form.conv->output(), form.bias(), shapes),
        map_(shapes.slot(map)),
        gate_(shapes.slot(gate)),
        result_(shapes.slot(form.result)),
        channels_(shapes.sizes(map).back()),
        gates_(shapes.count(gate) / channels_),
        pixels_per_gate_(shapes.count(map) / shapes.count(gate)) {}

  void operator()(const Frame& frame) const {
    const PackedMatrix weights(frame.weights()[0]);
    // Each thread would scale all the weights for a small map.
    if (pixels_per_gate_ < 2 * weights.columns()) return scale_maps(frame, weights);
    const int64_t per_gate = divide_up(pixels_per_gate_, kPixelsAtOnce);
    const int64_t width = panel_width();
    const int64_t rows = round_up(weights.columns(), width) / width * channels_;
    std::vector<int64_t> held(frame.pool().size(), -1);
    frame.pool().run(gates_ * per_gate, [&](int64_t task, int worker) {
      const int64_t gate = task / per_gate;
      auto* panels = frame.device().scratch<float>(worker, rows * width);
      for (int64_t row = 0; held[worker] != gate && row < rows; row += channels_)
        scale_each_row(frame.weights()[0].as<float>() + row * width, channels_, width,
                       frame.read<float>(gate_) + gate * channels_, panels + row * width);
      held[worker] = gate;
      const int64_t done = task % per_gate * kPixelsAtOnce;
      const int64_t first = gate * pixels_per_gate_ + done;
      multiply(frame, weights.with_panels(panels), frame.read<float>(map_) + first * channels_,
               {first, std::min(kPixelsAtOnce, pixels_per_gate_ - done), 0, weights.columns()});
    });
  }

 private:
  static constexpr int64_t kPixelsAtOnce = 4 * kTileRows;

  /// A few images at a time, which then stay in the cache.
  void scale_maps(const Frame& frame, const PackedMatrix& weights) const {
    const int64_t floats = pixels_per_gate_ * channels_;
    const int64_t group = std::min(divide_up(kMostScaledFloats, floats), gates_);
    auto* scaled = frame.device().shared_scratch<float>(group * floats);
    for (int64_t first = 0; first < gates_; first += group) {
      const int64_t count = std::min(group, gates_ - first);
      frame.pool().run_ranges(count, rows_per_task(floats), [&](int64_t begin, int64_t end, int) {
        for (int64_t gate = first + begin; gate < first + end; ++gate)
          scale_columns(frame.read<float>(map_) + gate * floats, pixels_per_gate_, channels_,
                        frame.read<float>(gate_) + gate * channels_, scaled + (gate - first) * floats);
      });
      weights.for_each_block(frame.pool(), count * pixels_per_gate_, [&](PackedMatrix::Block block, int) {
        const float* rows = scaled + block.row * channels_;
        block.row += first * pixels_per_gate_;
        multiply(frame, weights, rows, block);
      });
    }
  }

  void multiply(const Frame& frame, const PackedMatrix& weights, const float* rows,
                const PackedMatrix::Block& block) const {
    weights.multiply_block(
        frame, {rows, channels_}, block, epilogue_,
        frame.write<float>(result_) + block.row * epilogue_.pitch(weights.columns()) + block.column);
  }

  Epilogue epilogue_;
  Slot map_;
  Slot gate_;
  Slot result_;
  int64_t channels_;
  int64_t gates_;
  int64_t pixels_per_gate_;
};

}  // namespace

std::optional<size_t> gate_slot(const Node& product) {
  const Value& result = *product.output();
  if (!product.is("Mul") || result.rank() < 3 || !result.dim(-1).is_constant()) return std::nullopt;
  for (const size_t slot : {1, 0}) {
    const Value& gate = *product.input(slot);
    if (gate.rank() == result.rank() && gate.dim(-1) == result.dim(-1) &&
        std::all_of(gate.shape->begin() + 1, gate.shape->end() - 1,
                    [](const Dim& size) { return size == 1; }) &&
        product.input(1 - slot)->has_shape_of(result))
      return slot;
  }
  return std::nullopt;
}

bool takes_gate(const ConvForm& form) {
  const Ints strides = form.conv->attributes.integers("strides");
  if (!form.is_pointwise() || kept_type(*form.conv) != DType::Float32 ||
      std::ranges::count(strides, 1) < std::ssize(strides))
    return false;
  const Sizes& filters = form.weights()->tensor.shape();
  return !is_worth_pairing(filters[1], filters[0]) &&
         filters[1] * round_up(filters[0], panel_width()) <= kMostScaledFloats;
}

Kernel load_gated_conv(Node& node, KernelWeights& weights) {
  const std::vector<Node*> members = members_of(node);
  const Node& product = *members[0];
  const ConvForm form{members[1], {members.begin() + 2, members.end()}, members.back()->output()};
  pack_filters(weights, form.weights()->tensor, kept_type(*form.conv));
  return form.writing_at_any_pitch(
      [form, &product, slot = gate_slot(product).value()](const Shapes& shapes) -> Thunk {
        return GatedConv(form, product.input(1 - slot), product.input(slot), shapes);
      });
}

}  // namespace skewline::cpu
