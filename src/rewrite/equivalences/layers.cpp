#include "ir/dtype.h"
#include "ops/axes.h"
#include "ops/windows.h"
#include "rewrite/equivalences/spellings.h"
#include "rewrite/rules/channel_map.h"

namespace skewline {
namespace {

struct PerChannel {
  Value* x;
  ChannelMap map;

  int64_t channels() const { return std::ssize(map.scale); }
  Value* list(const std::vector<double>& numbers, int rank, Builder& b) const {
    Sizes shape(rank, 1);
    shape.front() = channels();
    return float_tensor(x->dtype, std::move(shape), numbers, b);
  }
};

std::optional<PerChannel> read_per_channel(const Node& node, Builder&) {
  const size_t slot = node.input(0)->is_constant() ? 1 : 0;
  auto map = has_room_for_folding(node.input(slot)->dtype) ? channel_map(node, slot) : std::nullopt;
  return map && map->is_finite() ? std::optional(PerChannel{node.input(slot), std::move(*map)})
                                 : std::nullopt;
}

Replacement write_mul_and_add(const PerChannel& layer, Builder& b) {
  const int rank = layer.x->rank() - 1;
  return b.op("Add", {b.op("Mul", {layer.x, layer.list(layer.map.scale, rank, b)}),
                      layer.list(layer.map.shift, rank, b)});
}

Replacement write_batch_norm(const PerChannel& layer, Builder& b) {
  const auto filled = [&](double number) { return layer.list(std::vector(layer.channels(), number), 1, b); };
  return b.op(
      "BatchNormalization",
      {layer.x, layer.list(layer.map.scale, 1, b), layer.list(layer.map.shift, 1, b), filled(0), filled(1)},
      {{"epsilon", 0.0F}});
}

Replacement write_depthwise(const PerChannel& layer, Builder& b) {
  const int rank = layer.x->rank();
  if (rank < 3) return {};
  return b.op("Conv", {layer.x, layer.list(layer.map.scale, rank, b), layer.list(layer.map.shift, 1, b)},
              {{"group", layer.channels()}, {"kernel_shape", Ints(rank - 2, 1)}});
}

/// rows × matrix + bias, with its axes then put in the order `back`.
struct Product {
  Value* rows;
  Value* matrix;
  Value* bias = nullptr;
  Ints back{};

  Dim row_count() const { return product(std::span(*rows->shape).first(rows->rank() - 1)); }
  Value* finish(Value* flat, Value* term, Builder& b) const {
    Shape shape = *rows->shape;
    shape.back() = matrix->dim(1);
    Value* result = view(flat, shape, b);
    return transposed(term ? b.op("Add", {result, term}) : result, back, b);
  }
};

Product read_gemm(const Node& node, Builder& b) {
  const auto operand = [&](size_t slot, const char* flag) {
    return node.attributes.integer(flag, 0) != 0 ? b.transpose(node.input(slot), {1, 0}) : node.input(slot);
  };
  const auto scaled = [&](Value* value, const char* factor) {
    const float number = node.attributes.real(factor, 1);
    return !value || number == 1 ? value : b.op("Mul", {value, float_scalar(value->dtype, number, b)});
  };
  // With a beta of 0 the bias is not read, and may hold anything.
  Value* bias = node.attributes.real("beta", 1) == 0 ? nullptr : node.input(2);
  return {operand(0, "transA"), scaled(operand(1, "transB"), "alpha"), scaled(bias, "beta")};
}

std::optional<Product> read_pointwise(const Node& node, Builder& b) {
  const std::vector<WindowAxis> axes = window_axes(OpView(node));
  const auto is_point = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.pad_after == 0;
  };
  if (axes.empty() || !std::ranges::all_of(axes, is_point) || node.attributes.integer("group", 1) != 1)
    return std::nullopt;
  Ints channels_last = axes_between(1, node.input(0)->rank());
  channels_last.front() = 0;
  channels_last.push_back(1);
  Value* weights = node.input(1);
  return Product{b.transpose(node.input(0), channels_last),
                 b.transpose(view(weights, {weights->dim(0), weights->dim(1)}, b), {1, 0}), node.input(2),
                 inverse_permutation(channels_last)};
}

std::optional<Product> read_product(const Node& node, Builder& b) {
  if (node.input(0)->rank() < 2 || !node.input(1)->shape || !is_float(node.input(0)->dtype))
    return std::nullopt;
  if (node.is("Conv")) return read_pointwise(node, b);
  if (node.input(1)->rank() != 2) return std::nullopt;
  return node.is("Gemm") ? read_gemm(node, b) : Product{node.input(0), node.input(1)};
}

Replacement write_matmul(const Product& layer, Builder& b) {
  return layer.finish(b.op("MatMul", {layer.rows, layer.matrix}), layer.bias, b);
}

Replacement write_gemm(const Product& layer, Builder& b) {
  std::vector<Value*> inputs{view(layer.rows, {layer.row_count(), layer.rows->dim(-1)}, b), layer.matrix};
  if (layer.bias || b.opset() < 11)
    inputs.push_back(layer.bias ? layer.bias : float_tensor(layer.rows->dtype, {1}, {0}, b));
  return layer.finish(b.op("Gemm", inputs), nullptr, b);
}

Replacement write_pointwise(const Product& layer, Builder& b) {
  const Dim& columns = layer.matrix->dim(1);
  std::vector<Value*> inputs{
      view(layer.rows, {layer.row_count(), layer.rows->dim(-1), 1, 1}, b),
      view(b.transpose(layer.matrix, {1, 0}), {columns, layer.matrix->dim(0), 1, 1}, b)};
  const bool takes_bias = layer.bias && layer.bias->shape == Shape{columns};
  if (takes_bias) inputs.push_back(layer.bias);
  return layer.finish(b.op("Conv", inputs, {{"kernel_shape", Ints{1, 1}}}), takes_bias ? nullptr : layer.bias,
                      b);
}

}  // namespace

RuleSet layer_spellings() {
  return concatenate(
      {spellings<PerChannel>("per-channel", {"BatchNormalization", "Mul", "Div", "Add", "Sub"},
                             read_per_channel, {write_mul_and_add, write_batch_norm, write_depthwise}),
       spellings<Product>("product", {"Gemm", "MatMul", "Conv"}, read_product,
                          {write_matmul, write_gemm, write_pointwise})});
}

}  // namespace skewline
