#include "ops/axes.h"
#include "rewrite/equivalences/spellings.h"

// Operators at the lowest rank that their work allows, between two views. Where their neighbours are
// rewritten too, those views cancel.
namespace skewline {
namespace {

/// Makes one axis of each run of axes that an operator treats alike.
class Folding {
 public:
  /// The role of an axis of size 1, which joins any neighbour.
  static constexpr int64_t kAny = -1;

  explicit Folding(const Ints& roles) {
    int64_t last = kAny;
    for (const int64_t role : roles) {
      if (role != kAny && last != kAny && role != last) ++rank_;
      if (role != kAny) last = role;
      axes_.push_back(rank_ - 1);
    }
  }

  bool lowers_rank() const { return rank_ < std::ssize(axes_); }
  int64_t operator[](int64_t axis) const { return axes_[axis]; }

  /// A shape of lower rank is aligned at its end, as in broadcasting.
  Value* fold(Value* x, Builder& b) const {
    Shape shape(rank_, 1);
    for (int axis = -x->rank(); axis < 0; ++axis) {
      Dim& size = shape[axes_.end()[axis]];
      size = size * x->dim(axis);
    }
    return view(x, shape, b);
  }

 private:
  int64_t rank_ = 1;
  Ints axes_;
};

/// For an operator that works along the axes that are `touched`, each apart unless they are `alike`.
Folding around(const Shape& shape, const std::vector<bool>& touched, bool alike) {
  Ints roles;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
    roles.push_back(touched[axis] ? 1 + (alike ? 0 : axis) : shape[axis] == 1 ? Folding::kAny : 0);
  return Folding(roles);
}

/// The role of each axis of the result is the set of inputs that are repeated along it.
std::optional<Ints> broadcast_roles(const Node& node, int own_axes) {
  constexpr size_t kMostInputs = 32;
  const Value& result = *node.output();
  if (node.inputs().size() > kMostInputs) return std::nullopt;
  Ints roles;
  for (int axis = -result.rank(); axis < -own_axes; ++axis) {
    int64_t repeated = 0;
    for (const Value* input : node.operands()) {
      const Dim size = -axis <= input->rank() ? input->dim(axis) : 1;
      if (size != 1 && size != result.dim(axis)) return std::nullopt;
      repeated = 2 * repeated + (size == 1 ? 1 : 0);
    }
    roles.push_back(result.dim(axis) == 1 ? Folding::kAny : repeated);
  }
  for (int64_t axis = 0; axis < own_axes; ++axis) roles.push_back((int64_t{1} << kMostInputs) + axis);
  return roles;
}

/// Elementwise operators, and MatMul, whose last two axes are its own.
std::vector<Value*> lower_broadcast(const Node& node, Builder& b) {
  const int own_axes = node.is("MatMul") ? 2 : 0;
  const auto fits = [&](const Value* input) {
    return input->rank() >= own_axes && input->rank() <= node.output()->rank();
  };
  const auto roles =
      std::ranges::all_of(node.operands(), fits) ? broadcast_roles(node, own_axes) : std::nullopt;
  if (!roles || !Folding(*roles).lowers_rank()) return {};
  std::vector<Value*> inputs = node.inputs();
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    const bool is_bound = node.is("Clip") && slot > 0;
    if (inputs[slot] && inputs[slot]->rank() > own_axes && !is_bound)
      inputs[slot] = Folding(*roles).fold(inputs[slot], b);
  }
  return {b.like(node, inputs)};
}

/// Concat, Split, Gather, Softmax and LogSoftmax.
std::vector<Value*> lower_along_axis(const Node& node, Builder& b) {
  const int rank = node.input(0)->rank();
  const bool is_softmax = node.type.ends_with("Softmax");
  const int64_t first =
      is_softmax ? softmax_axes(OpView(node)).first : resolve_axis(node.attributes.integer("axis", 0), rank);
  const Ints axes = axes_between(first, is_softmax ? softmax_axes(OpView(node)).second : first + 1);
  const Folding folding = around(*node.input(0)->shape, axis_mask(axes, rank), true);
  if (!folding.lowers_rank()) return {};
  std::vector<Value*> inputs = node.inputs();
  for (size_t slot = 0; slot < (node.is("Concat") ? inputs.size() : 1); ++slot)
    inputs[slot] = folding.fold(inputs[slot], b);
  Operator lowered = node;
  lowered.attributes.set("axis", folding[first]);
  return b.node(std::move(lowered), inputs, node.output_count()).outputs();
}

std::vector<Value*> lower_reduction(const Node& node, Builder& b) {
  const auto mask = reduced_axes(OpView(node));
  if (!mask) return {};
  const Folding folding = around(*node.input(0)->shape, *mask, true);
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(*mask); ++axis) {
    if ((*mask)[axis] && (axes.empty() || axes.back() != folding[axis])) axes.push_back(folding[axis]);
  }
  if (axes.empty() || !folding.lowers_rank()) return {};
  return {b.reduce(node.type, folding.fold(node.input(0), b), axes, true)};
}

std::vector<Value*> lower_slice(const Node& node, Builder& b) {
  const Shape& shape = *node.input(0)->shape;
  const auto ranges = slice_ranges(OpView(node));
  if (!ranges) return {};
  std::vector<bool> is_cut;
  Ints starts, ends, axes, steps;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const auto& [start, count, step] = (*ranges)[axis];
    if (!is_cut.emplace_back(step != 1 || count != shape[axis])) continue;
    const Dim end = start + count * step;
    if (step < 0 || !start.is_constant() || !end.is_constant()) return {};
    starts.push_back(start.value());
    ends.push_back(end.value());
    axes.push_back(axis);
    steps.push_back(step);
  }
  const Folding folding = around(shape, is_cut, false);
  if (axes.empty() || !folding.lowers_rank()) return {};
  for (int64_t& axis : axes) axis = folding[axis];
  return {b.slice(folding.fold(node.input(0), b), starts, ends, axes, steps)};
}

/// `x`, which holds the elements of `shape`, with its axes in `order`. Axes of size 1 are left out, and those
/// that move together are one. Null if that leaves more than `most`.
Value* transpose_folded(Value* x, const Shape& shape, Ints order, size_t most, Builder& b) {
  std::erase_if(order, [&](int64_t axis) { return shape[axis] == 1; });
  std::vector<std::pair<int64_t, Dim>> runs;  // The first axis and the size of each, in the result's order.
  for (int64_t next = -1; const int64_t axis : order) {
    if (axis != next) runs.emplace_back(axis, 1);
    runs.back().second = runs.back().second * shape[axis];
    for (next = axis + 1; next < std::ssize(shape) && shape[next] == 1;) ++next;
  }
  if (runs.size() > most) return nullptr;
  if (runs.size() < 2) return x;
  Ints by_source = axes_between(0, std::ssize(runs));
  std::ranges::sort(by_source, {}, [&](int64_t run) { return runs[run].first; });
  Shape folded;
  for (const int64_t run : by_source) folded.push_back(runs[run].second);
  return b.transpose(view(x, folded, b), inverse_permutation(by_source));
}

/// Moving one run of axes forward is a Transpose of four at most: those before, the passed, the run and the
/// rest.
std::vector<Value*> lower_transpose(const Node& node, Builder& b) {
  constexpr size_t kStepRank = 4;
  Value* x = node.input(0);
  Shape shape = *x->shape;
  Ints left = permutation_of(OpView(node)).value();
  for (int64_t place = 0; place < std::ssize(shape); ++place) {
    if (Value* result = transpose_folded(x, shape, left, kStepRank, b)) return {result};
    int64_t length = 1;
    while (place + length < std::ssize(left) && left[place + length] == left[place] + length) ++length;
    Ints step = axes_between(0, std::ssize(shape));
    std::rotate(step.begin() + place, step.begin() + left[place], step.begin() + left[place] + length);
    x = transpose_folded(x, shape, step, kStepRank, b);
    shape = permuted(shape, step);
    left = permuted(inverse_permutation(step), left);
  }
  return {};
}

Rule lowering(std::vector<Value*> (*lower)(const Node&, Builder&), Rule where) {
  return where.replace([=](Node& node, Builder& b) -> Replacement {
    const auto has_rank = [](const Value* value) { return value->shape.has_value(); };
    if (!std::ranges::all_of(node.operands(), has_rank) || !std::ranges::all_of(node.outputs(), has_rank))
      return {};
    std::vector<Value*> results = lower(node, b);
    for (size_t index = 0; index < results.size(); ++index)
      results[index] = view(results[index], *node.output(index)->shape, b);
    return results;
  });
}

}  // namespace

RuleSet rank_spellings() {
  const auto rule = [] { return Rule("lower-rank", ""); };
  return {lowering(lower_broadcast, rule().on(Trait::Elementwise).on({"MatMul"})),
          lowering(lower_along_axis, rule().on({"Concat", "Split", "Gather", "Softmax", "LogSoftmax"})),
          lowering(lower_reduction, rule().on(Trait::Reduction)), lowering(lower_slice, rule().on({"Slice"})),
          lowering(lower_transpose, rule().on({"Transpose"}))};
}

}  // namespace skewline
