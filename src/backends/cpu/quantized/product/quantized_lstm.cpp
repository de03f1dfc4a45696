#include "backends/cpu/quantized/product/integer_product.h"
#include "backends/cpu/quantized/quantizers.h"
#include "backends/cpu/recurrent/recurrence.h"

// An LSTM whose two products quantize their rows as DynamicQuantizeLinear does: the inputs of all steps
// together, and the states of each step.
namespace skewline::cpu {
namespace {

/// W is input 1, with its scales and zero points at 8 and 9. R is input 2, with its own at 10 and 11.
constexpr size_t scale_slot(size_t weight_slot) { return 6 + 2 * weight_slot; }

/// The weights are [directions, depth, gates].
IntegerMatrix gate_matrix(const Value* weights) {
  const Sizes& sizes = weights->tensor.shape();
  return IntegerMatrix({.columns = sizes[2], .channels = sizes[1], .has_columns_last = true});
}

struct GateFactor {
  IntegerMatrix matrix;
  size_t position;
  DType dtype;
  Slot scales;
  Slot zeros;
  bool has_single_scale;
  bool has_single_zero;

  void multiply(const Frame& frame, const RecurrentProduct& product) const {
    const int64_t columns = matrix.order().columns;
    auto* codes = reinterpret_cast<uint8_t*>(product.scratch);
    const Grid grid =
        quantize_dynamically(product.rows, product.count * matrix.order().depth(), codes, &frame.pool());
    const auto first = [&](bool is_single) { return product.direction * (is_single ? 1 : columns); };
    const IntegerEpilogue epilogue{
        .data_zero = static_cast<uint8_t>(grid.range.zero),
        .data_scale = grid.scale,
        .weight_type = dtype,
        .weight_zeros = {frame.read<uint8_t>(zeros) + first(has_single_zero), has_single_zero},
        .weight_scales = {frame.read<float>(scales) + first(has_single_scale), has_single_scale},
        .result = reinterpret_cast<std::byte*>(product.result),
        .columns = columns};
    multiply_dense(codes, 0, product.count, matrix,
                   frame.weights()[position].as<std::byte>() + product.direction * matrix.byte_size(),
                   epilogue, {frame.device()});
  }
};

Thunk plan_quantized_lstm(const Node& node, const std::array<IntegerMatrix, 2>& matrices,
                          const Shapes& shapes) {
  const auto factor = [&](size_t slot) {
    const Value* scales = node.input(scale_slot(slot));
    const Value* zeros = node.input(scale_slot(slot) + 1);
    return GateFactor{matrices[slot - 1],
                      slot - 1,
                      node.input(slot)->dtype,
                      shapes.slot(scales),
                      shapes.slot(zeros),
                      shapes.sizes(scales).size() == 1,
                      shapes.sizes(zeros).size() == 1};
  };
  const auto multiply = [input = factor(1), state = factor(2)](const Frame& frame,
                                                               const RecurrentProduct& product) {
    (product.matrix == RecurrentProduct::Matrix::Input ? input : state).multiply(frame, product);
  };
  const int64_t hidden = node.attributes.integer("hidden_size", 0);
  const int64_t codes = std::max(shapes.count(node.input(0)), shapes.sizes(node.input(0))[1] * hidden);
  return plan_recurrence(node, RecurrentLayer::of(node).value(), shapes, hidden, multiply, codes + kRowSlack);
}

}  // namespace

bool is_quantized_lstm(const Node& node) {
  const auto layer = RecurrentLayer::of(node);
  if (!layer || layer->is_batch_first || !node.input(1) || !node.input(2)) return false;
  for (size_t slot = 0; slot < node.inputs().size(); ++slot) {
    const Value* input = node.input(slot);
    if (!input) continue;
    const bool is_weight = slot == 1 || slot == 2;
    const DType wanted = is_weight    ? (input->dtype == DType::Int8 ? DType::Int8 : DType::UInt8)
                         : slot == 4  ? DType::Int32
                         : slot == 9  ? node.input(1)->dtype
                         : slot == 11 ? node.input(2)->dtype
                                      : DType::Float32;
    if (input->dtype != wanted || (is_weight && (!input->is_constant() || input->rank() != 3))) return false;
  }
  return true;
}

Kernel load_quantized_lstm(Node& node, KernelWeights& weights) {
  const std::array matrices{gate_matrix(node.input(1)), gate_matrix(node.input(2))};
  for (const size_t slot : {1, 2}) {
    const Tensor& source = node.input(slot)->tensor;
    matrices[slot - 1].add_to(weights, source, node.input(scale_slot(slot) + 1), source.shape()[0]);
  }
  return {[&node, matrices](const Shapes& shapes) { return plan_quantized_lstm(node, matrices, shapes); }};
}

}  // namespace skewline::cpu
