#include "ir/dtype.h"
#include "ops/axes.h"
#include "ops/windows.h"
#include "rewrite/equivalences/spellings.h"

namespace skewline {
namespace {

enum class Combine : uint8_t { Mean, Sum, Max };

struct Reduction {
  Value* x;
  Combine combine;
  Ints kept{};
  Ints reduced{};

  Dim count() const { return product(permuted(*x->shape, reduced)); }
};

bool covers_whole_image(const Node& pool) {
  const std::vector<WindowAxis> axes = window_axes(OpView(pool));
  return !axes.empty() && std::ranges::all_of(axes, [](const WindowAxis& axis) {
    return axis.input == axis.kernel && axis.output == 1 && axis.dilation == 1 && axis.pad_before == 0 &&
           axis.pad_after == 0;
  });
}

std::optional<Reduction> read_reduction(const Node& node, Builder&) {
  Value* x = node.input(0);
  if (!x->shape || !node.output()->shape || !is_float(x->dtype)) return std::nullopt;
  const bool is_max = node.type.find("Max") != std::string::npos;
  Reduction reduction{x, is_max ? Combine::Max : node.is("ReduceSum") ? Combine::Sum : Combine::Mean};
  if (has_trait(node, Trait::Reduction)) {
    const auto mask = reduced_axes(OpView(node));
    for (int axis = 0; mask && axis < x->rank(); ++axis)
      ((*mask)[axis] ? reduction.reduced : reduction.kept).push_back(axis);
  } else if (x->rank() > 2 && (node.type.starts_with("Global") || covers_whole_image(node))) {
    reduction.kept = {0, 1};
    reduction.reduced = axes_between(2, x->rank());
  }
  return reduction.reduced.empty() || reduction.count() == 0 ? std::nullopt : std::optional(reduction);
}

/// The data with two axes that stay, and then those that are reduced, as pools want it.
Value* as_image(const Reduction& reduction, Builder& b) {
  Ints order = reduction.kept;
  order.insert(order.end(), reduction.reduced.begin(), reduction.reduced.end());
  const Shape kept = permuted(*reduction.x->shape, reduction.kept);
  Shape shape = permuted(*reduction.x->shape, reduction.reduced);
  if (shape.size() > 3) shape = {product(shape)};
  shape.insert(shape.begin(), kept.empty() ? 1 : kept.back());
  shape.insert(shape.begin(), kept.empty() ? 1 : product(std::span(kept).first(kept.size() - 1)));
  return view(transposed(reduction.x, order, b), shape, b);
}

Value* as_result(Value* combined, Builder& b) { return view(combined, *b.root().output()->shape, b); }

/// The result, from a mean or a maximum.
Replacement from_pooled(Value* pooled, const Reduction& reduction, Builder& b) {
  if (reduction.combine != Combine::Sum) return as_result(pooled, b);
  if (!reduction.count().is_constant() || pooled->dtype == DType::Float16) return {};
  const auto count = static_cast<double>(reduction.count().value());
  return as_result(b.op("Mul", {pooled, float_scalar(pooled->dtype, count, b)}), b);
}

Replacement write_global_pool(const Reduction& reduction, Builder& b) {
  const char* type = reduction.combine == Combine::Max ? "GlobalMaxPool" : "GlobalAveragePool";
  return from_pooled(b.op(type, {as_image(reduction, b)}), reduction, b);
}

Replacement write_pool(const Reduction& reduction, Builder& b) {
  Value* image = as_image(reduction, b);
  const auto kernel = constants_of(std::span(*image->shape).subspan(2));
  if (!kernel) return {};
  const char* type = reduction.combine == Combine::Max ? "MaxPool" : "AveragePool";
  return from_pooled(b.op(type, {image}, {{"kernel_shape", *kernel}}), reduction, b);
}

Replacement write_reduce(const Reduction& reduction, Builder& b) {
  const char* type = reduction.combine == Combine::Max ? "ReduceMax" : "ReduceMean";
  return from_pooled(b.reduce(type, reduction.x, reduction.reduced, true), reduction, b);
}

/// In half precision a sum would overflow, and a small factor lose its digits.
bool can_be_summed(const Reduction& reduction) {
  return reduction.combine != Combine::Max && reduction.count().is_constant() &&
         bit_width(reduction.x->dtype) >= 32;
}

double weight_of_each(const Reduction& reduction) {
  return reduction.combine == Combine::Sum ? 1 : 1 / static_cast<double>(reduction.count().value());
}

Replacement write_sum(const Reduction& reduction, Builder& b) {
  if (!can_be_summed(reduction)) return {};
  Value* sum = b.reduce("ReduceSum", reduction.x, reduction.reduced, true);
  if (reduction.combine == Combine::Sum) return as_result(sum, b);
  return as_result(b.op("Mul", {sum, float_scalar(sum->dtype, weight_of_each(reduction), b)}), b);
}

Replacement write_product(const Reduction& reduction, Builder& b) {
  if (!can_be_summed(reduction)) return {};
  Value* image = as_image(reduction, b);
  Value* rows = view(image, {image->dim(0), image->dim(1), reduction.count()}, b);
  Value* column = b.op("Expand", {float_scalar(image->dtype, weight_of_each(reduction), b),
                                  b.integers({reduction.count().value(), 1})});
  return as_result(b.op("MatMul", {rows, column}), b);
}

}  // namespace

RuleSet reduction_spellings() {
  return spellings<Reduction>("reduction",
                              {"ReduceMean", "ReduceSum", "ReduceMax", "GlobalAveragePool", "GlobalMaxPool",
                               "AveragePool", "MaxPool"},
                              read_reduction,
                              {write_reduce, write_global_pool, write_pool, write_sum, write_product});
}

}  // namespace skewline
