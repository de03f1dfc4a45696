#include "base/fail.h"
#include "ops/axes.h"

namespace skewline {
namespace {

void require_same_depth(const OpView& op, const Dim& left, const Dim& right) {
  if (left.differs_from(right)) fail("{} cannot be multiplied by {}", op[0].to_string(), op[1].to_string());
}

void matmul(const OpView& op, std::span<Facts> out) {
  const Facts& a = op[0];
  const Facts& b = op[1];
  out[0].dtype = a.dtype;
  if (a.rank() == 0 || b.rank() == 0) fail("a scalar is not a matrix");
  if (!a.shape || !b.shape) return;
  require_same_depth(op, a.dim(-1), b.dim(b.rank() == 1 ? 0 : -2));
  const auto batch = [](const Facts& x) { return std::span(*x.shape).first(std::max(x.rank() - 2, 0)); };
  Shape shape = broadcast_shapes(batch(a), batch(b));
  if (a.rank() > 1) shape.push_back(a.dim(-2));
  if (b.rank() > 1) shape.push_back(b.dim(-1));
  out[0].shape = std::move(shape);
}

/// Axis `axis` of operand `slot`, after its transposition.
Dim gemm_size(const OpView& op, size_t slot, int axis) {
  if (!op[slot].shape) return Dim::unknown();
  if (op[slot].rank() != 2) fail("{} is not a matrix", op[slot].to_string());
  return op[slot].dim(op.node.attributes.integer(slot == 0 ? "transA" : "transB", 0) != 0 ? 1 - axis : axis);
}

void gemm(const OpView& op, std::span<Facts> out) {
  require_same_depth(op, gemm_size(op, 0, 1), gemm_size(op, 1, 0));
  out[0] = {{op[0].dtype, Shape{gemm_size(op, 0, 0), gemm_size(op, 1, 1)}}};
  if (op.has(2) && op[2].sizes() && out[0].sizes() && !broadcasts_into(op[2], out[0])) {
    fail("{} cannot be added to the product, {}", op[2].to_string(), out[0].to_string());
  }
}

Dim matmul_flops(const OpView& op, const Facts& output) {
  return op[0].shape ? product(*output.shape) * op[0].dim(-1) * 2 : Dim::unknown();
}

Dim gemm_flops(const OpView& op, const Facts& output) {
  return product(*output.shape) * gemm_size(op, 0, 1) * 2;
}

/// An operand of an Attention as [batch, heads, positions, width], however it holds its heads.
Shape by_head(const OpView& op, size_t slot) {
  const Facts& x = op[slot];
  if (x.rank() == 4) return *x.shape;
  const int64_t heads = op.node.attributes.integer(slot == 0 ? "q_num_heads" : "kv_num_heads", 0);
  if (x.rank() != 3 || heads < 1 || (x.dim(2).is_constant() && x.dim(2).value() % heads != 0))
    fail("{} does not hold heads", x.to_string());
  return {x.dim(0), heads, x.dim(1), Dim::floor_divide(x.dim(2), heads)};
}

void attention(const OpView& op, std::span<Facts> out) {
  constexpr size_t kPastKey = 4;
  for (size_t index = 0; index < out.size(); ++index) out[index].dtype = op[index == 2 ? 2 : 0].dtype;
  if (!op[0].shape || !op[1].shape || !op[2].shape) return;
  const Shape query = by_head(op, 0);
  std::array present{by_head(op, 1), by_head(op, 2)};
  for (size_t slot = kPastKey; Shape& shape : present) {
    if (op.has(slot)) shape[2] = shape[2] + (op[slot].rank() == 4 ? op[slot].dim(2) : Dim::unknown());
    ++slot;
  }
  const Dim& width = present[1][3];
  const std::array shapes{op[0].rank() == 4 ? Shape{query[0], query[1], query[2], width}
                                            : Shape{query[0], query[2], query[1] * width},
                          present[0], present[1], Shape{query[0], query[1], query[2], present[0][2]}};
  for (size_t index = 0; index < out.size(); ++index) out[index].shape = shapes.at(index);
}

Dim attention_flops(const OpView& op, const Facts& output) {
  if (op[0].rank() < 3 || op[1].rank() < 3) return Dim::unknown();
  const Dim keys = op[1].dim(-2) + (op.has(4) && op[4].rank() == 4 ? op[4].dim(2) : 0);
  return (product(*op[0].shape) + product(*output.shape)) * keys * 2;
}

/// The result has the sizes of the queries, but for the width of the values.
void flex_attention(const OpView& op, std::span<Facts> out) {
  out[0].dtype = op[0].dtype;
  if (op[0].rank() == 4 && op[2].rank() == 4)
    out[0].shape = {op[0].dim(0), op[0].dim(1), op[0].dim(2), op[2].dim(3)};
}

void determinant(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[0].dtype, op[0].shape}};
  if (!op[0].shape) return;
  if (op[0].rank() < 2 || op[0].dim(-1).differs_from(op[0].dim(-2)))
    fail("{} is not square", op[0].to_string());
  out[0].shape->resize(op[0].rank() - 2);
}

}  // namespace

std::vector<OpInfo> matrix_ops() {
  return {
      {.type = "MatMul", .infer = matmul, .flops = matmul_flops},
      {.type = "Gemm", .infer = gemm, .flops = gemm_flops},
      {.type = "Attention", .infer = attention, .flops = attention_flops},
      {.type = "FlexAttention", .infer = flex_attention, .domain = "ai.onnx.preview"},
      {"Det", determinant},
  };
}

}  // namespace skewline
