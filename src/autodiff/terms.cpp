#include "autodiff/terms.h"

namespace skewline::train {
namespace {

/// Gives each of the `uncertain` axes of `whole` another before it, which holds the repeats of `part`: all of
/// the axis where the size of `part` turns out to be 1, and otherwise none. Adds those to `summed`.
Term split_off_repeats(Term whole, Term part, const Ints& uncertain, Ints& summed) {
  const int64_t lead = whole->rank() - part->rank();
  std::vector<Term> sizes;
  Ints moved;
  for (int64_t axis = 0; axis < whole->rank(); ++axis) {
    const Term size = sizes_of(whole, axis, axis + 1);
    const bool is_uncertain = std::ranges::count(uncertain, axis) > 0;
    if (is_uncertain || std::ranges::count(summed, axis) > 0) moved.push_back(std::ssize(sizes));
    if (is_uncertain) {
      const Term own = sizes_of(part, axis - lead, axis - lead + 1);
      sizes.insert(sizes.end(), {where(equal(own, own.number(1)), size, size.number(1)), own});
    } else {
      sizes.push_back(size);
    }
  }
  summed = moved;
  return reshape(whole, concat(sizes));
}

}  // namespace

Term Term::number(double number) const {
  const bool is_half = value->dtype == DType::Float16 || value->dtype == DType::BFloat16;
  return cast(with(builder->scalar(is_half ? DType::Float32 : value->dtype, number)), value->dtype);
}

Term op(std::string_view type, const std::vector<Term>& inputs, Attributes attributes) {
  std::vector<Value*> values;
  for (const Term& input : inputs) values.push_back(input.value);
  while (!values.back()) values.pop_back();
  // The gradient of a reduction is an Expand, which need not be stored where arithmetic broadcasts anyway.
  for (size_t side = 0; side < 2 && (type == "Add" || type == "Mul"); ++side) {
    if (const Node* expand = values[side]->producer("Expand");
        expand && values[side]->has_shape_of(*values[1 - side]))
      values[side] = expand->input(0);
  }
  return inputs.front().with(inputs.front().builder->op(type, values, std::move(attributes)));
}

Term cast(Term x, DType dtype) {
  return x->dtype == dtype ? x : op("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}});
}

Term concat(const std::vector<Term>& parts, int64_t axis) { return op("Concat", parts, {{"axis", axis}}); }

std::vector<Term> split(Term x, int64_t axis, const std::vector<Term>& sizes) {
  const Node& node =
      x.builder->node({.type = "Split", .version = x.builder->opset(), .attributes = {{"axis", axis}}},
                      {x.value, concat(sizes).value}, sizes.size());
  std::vector<Term> parts;
  for (Value* part : node.outputs()) parts.push_back(x.with(part));
  return parts;
}

Term transpose(Term x) {
  Ints order = axes_between(0, x->rank());
  std::iter_swap(order.end() - 2, order.end() - 1);
  return transpose(x, order);
}

Term squeeze(Term x, const Ints& axes) { return axes.empty() ? x : op("Squeeze", {x, x.integers(axes)}); }
Term unsqueeze(Term x, const Ints& axes) { return axes.empty() ? x : op("Unsqueeze", {x, x.integers(axes)}); }

Term reduce(std::string_view type, Term x, const Ints& axes, bool keep_axes) {
  return axes.empty() ? x : x.with(x.builder->reduce(type, x.value, axes, keep_axes));
}

Term sizes_of(Term x, int64_t first, int64_t end) {
  const auto known = constants_of(std::span(x->shape.value()).subspan(first, end - first));
  return known ? x.integers(*known) : op("Shape", {x}, {{"start", first}, {"end", end}});
}

Term count_of(Term x, const Ints& axes) {
  Term count = x.integers({1});
  for (const int64_t axis : axes) count = count * sizes_of(x, axis, axis + 1);
  return squeeze(count, {0});
}

Term positions(Term count) { return op("Range", {count.number(0), count, count.number(1)}); }

Term along_axis(Term vector, int64_t axis, int64_t rank) {
  Ints others = axes_between(0, rank);
  others.erase(others.begin() + axis);
  return unsqueeze(vector, others);
}

Term filled(Term sizes, DType dtype, double number) {
  const Tensor element = Tensor::of<float>({1}, {static_cast<float>(number)});
  return cast(op("ConstantOfShape", {sizes}, {{"value", element}}), dtype);
}

Term identity_matrix(Term size, DType dtype) {
  const Term places = positions(squeeze(size, {0}));
  return cast(equal(unsqueeze(places, {1}), places), dtype);
}

Term sum_to(Term whole, Term part) {
  const int64_t lead = whole->rank() - part->rank();
  // A Clip's bound may have axes that its data lacks.
  if (lead < 0) return reshape(whole, sizes_of(part));
  Ints summed = axes_between(0, lead);
  Ints uncertain;
  for (int64_t axis = lead; axis < whole->rank(); ++axis) {
    const Dim& size = part->dim(axis - lead);
    if (size == whole->dim(axis) || whole->dim(axis) == 1 || size.differs_from(1)) continue;
    (size == 1 ? summed : uncertain).push_back(axis);
  }
  if (uncertain.empty())
    return std::ssize(summed) == lead ? sum(whole, summed, false)
                                      : squeeze(sum(whole, summed), axes_between(0, lead));
  const Term split = split_off_repeats(whole, part, uncertain, summed);
  return reshape(sum(split, summed, false), sizes_of(part));
}

}  // namespace skewline::train
