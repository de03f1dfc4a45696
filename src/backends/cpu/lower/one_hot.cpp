#include "backends/cpu/lower/one_hot.h"

#include <cmath>
#include <ranges>

#include "ir/dtype.h"
#include "ir/elements.h"

namespace skewline::cpu {
namespace {

/// Whether it is 0, 1, ... up to `count`, along its last axis alone.
bool counts_classes(const Value& value, int64_t count) {
  const Tensor& tensor = value.tensor;
  if (!tensor || !is_index(tensor.dtype()) || tensor.size() != count || value.rank() < 1 ||
      value.dim(-1) != count)
    return false;
  return std::ranges::equal(integers_of(tensor), std::views::iota(int64_t{0}, count));
}

Replacement gather_one_hot_rows(Node& product, Builder& b) {
  const Value& weight = *product.input(1);
  const Node* cast = b.sole_producer(product.input(0), "Cast");
  const Node* equal = cast ? b.sole_producer(cast->input(0), "Equal") : nullptr;
  if (!equal || !weight.is_constant() || weight.dtype != DType::Float32 || weight.rank() != 2) return {};
  const Sizes& sizes = weight.tensor.shape();
  const size_t side = counts_classes(*equal->input(1), sizes[0]) ? 1 : 0;
  const Value& classes = *equal->input(side);
  Value* ids = equal->input(1 - side);
  if (!counts_classes(classes, sizes[0]) || ids->rank() < classes.rank() || ids->dim(-1) != 1) return {};
  // An infinity in any row would spoil the product of all others.
  const std::span<const float> rows = weight.tensor.data<float>();
  if (!b.may_rewrite(&weight) || !std::ranges::all_of(rows, [](float x) { return std::isfinite(x); }))
    return {};

  // An id of no class reads a last row of zeros.
  Tensor table(DType::Float32, {sizes[0] + 1, sizes[1]});
  const std::span<float> elements = table.mutable_data<float>();
  std::fill(std::ranges::copy(rows, elements.begin()).out, elements.end(), 0.0F);
  Value* id = b.squeeze(ids, {ids->rank() - 1});
  Value* none = b.scalar(ids->dtype, static_cast<double>(sizes[0]));
  Value* row = b.op("Where", {b.op("Less", {id, b.scalar(ids->dtype, 0)}), none, b.op("Min", {id, none})});
  return b.op("Gather", {b.constant(table), row});
}

}  // namespace

RuleSet one_hot_rules() {
  return {Rule("one-hot-product-as-gather", "").on({"MatMul"}).replace(Rule::OnNode(gather_one_hot_rows))};
}

}  // namespace skewline::cpu
