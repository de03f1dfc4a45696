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
  out[0].dtype = op.node.is("MatMulInteger") ? DType::Int32 : a.dtype;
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

}  // namespace

std::vector<OpInfo> matrix_ops() {
  return {
      {.type = "MatMul", .infer = matmul, .flops = matmul_flops},
      {.type = "MatMulInteger", .infer = matmul, .flops = matmul_flops},
      {.type = "Gemm", .infer = gemm, .flops = gemm_flops},
  };
}

}  // namespace skewline
