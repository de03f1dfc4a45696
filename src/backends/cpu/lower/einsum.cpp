#include "ops/shapes/einsum.h"

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/lower/definitions.h"

// An Einsum multiplies its operands from left to right, each pair in one MatMul.
namespace skewline::cpu {
namespace {

bool has(const Ints& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

template <class Predicate>
Ints those_of(Ints labels, Predicate is_wanted) {
  std::erase_if(labels, [&](int64_t label) { return !is_wanted(label); });
  return labels;
}

Ints joined(std::initializer_list<Ints> lists) {
  Ints all;
  for (const Ints& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

/// A value, with a label for each of its axes.
struct Term {
  Value* value;
  Ints labels;

  int64_t axis_of(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }

  Term permuted_to(const Ints& wanted, Builder& b) const {
    Ints order;
    for (const int64_t label : wanted) order.push_back(axis_of(label));
    return {wanted == labels ? value : b.transpose(value, order), wanted};
  }

  /// Reshapes the axes from `first` to before `end` into one.
  Value* merged(int64_t first, int64_t end, Builder& b) const {
    if (end - first == 1) return value;
    std::vector<Value*> sizes;
    for (int64_t axis = 0; axis < first; ++axis) sizes.push_back(size_of(value, axis, b));
    sizes.push_back(size_of(value, first, end, b));
    for (int64_t axis = end; axis < value->rank(); ++axis) sizes.push_back(size_of(value, axis, b));
    return reshaped(value, sizes, b);
  }
};

/// Two axes of one label go last, where their diagonal is a Slice of them as one.
Term without_diagonals(Term term, Builder& b) {
  for (int64_t axis = std::ssize(term.labels); axis-- > 0;) {
    const int64_t label = term.labels[axis];
    const int64_t twin = term.axis_of(label);
    if (twin == axis) continue;
    Ints order;
    Ints labels;
    for (int64_t other = 0; other < std::ssize(term.labels); ++other) {
      if (other == axis || other == twin) continue;
      order.push_back(other);
      labels.push_back(term.labels[other]);
    }
    const int64_t last = std::ssize(order);
    Value* step = b.op("Add", {size_of(term.value, axis, b), b.integers({1})});
    Value* square =
        Term{b.transpose(term.value, joined({order, {twin, axis}})), {}}.merged(last, last + 2, b);
    term = {b.op("Slice", {square, b.integers({0}), b.integers({INT64_MAX}), b.integers({last}), step}),
            joined({labels, {label}})};
    axis = std::ssize(term.labels);
  }
  return term;
}

/// Sums along the axes whose labels are not `needed`.
Term summed(const Term& term, const Ints& needed, Builder& b) {
  Ints axes;
  for (const int64_t label : term.labels) {
    if (!has(needed, label)) axes.push_back(term.axis_of(label));
  }
  if (axes.empty()) return term;
  return {b.reduce("ReduceSum", term.value, axes, false),
          those_of(term.labels, [&](int64_t label) { return has(needed, label); })};
}

/// MatMul broadcasts its batch axes, but not the one that it sums along.
Term broadcast_against(const Term& term, const Term& other, const Ints& labels, Builder& b) {
  const auto may_grow = [&](int64_t label) {
    const Dim& size = term.value->dim(term.axis_of(label));
    return has(labels, label) && size != other.value->dim(other.axis_of(label)) && !size.differs_from(1);
  };
  if (std::ranges::none_of(term.labels, may_grow)) return term;
  std::vector<Value*> sizes;
  for (const int64_t label : term.labels)
    sizes.push_back(may_grow(label) ? size_of(other.value, other.axis_of(label), b) : b.integers({1}));
  return {b.op("Expand", {term.value, b.op("Concat", sizes, {{"axis", int64_t{0}}})}), term.labels};
}

Term contracted(const Term& left, const Term& right, const Ints& needed, Builder& b) {
  const Ints shared = those_of(left.labels, [&](int64_t label) { return has(right.labels, label); });
  const Ints batch = those_of(shared, [&](int64_t label) { return has(needed, label); });
  const Ints depth = those_of(shared, [&](int64_t label) { return !has(needed, label); });
  const auto is_own = [&](int64_t label) { return !has(shared, label); };
  const Ints rows = those_of(left.labels, is_own);
  const Ints columns = those_of(right.labels, is_own);

  const int64_t lead = std::ssize(batch);
  const auto matrices = [&](const Term& term, const Term& other, const Ints& first, const Ints& second) {
    const Term ordered =
        broadcast_against(term, other, depth, b).permuted_to(joined({batch, first, second}), b);
    const int64_t middle = lead + std::ssize(first);
    return Term{ordered.merged(middle, middle + std::ssize(second), b), {}}.merged(lead, middle, b);
  };
  Value* product =
      b.op("MatMul", {matrices(left, right, rows, depth), matrices(right, left, depth, columns)});
  const Ints labels = joined({batch, rows, columns});
  if (rows.size() == 1 && columns.size() == 1) return {product, labels};
  std::vector<Value*> sizes;
  for (int64_t axis = 0; axis < lead; ++axis) sizes.push_back(size_of(product, axis, b));
  for (const int64_t label : rows) sizes.push_back(size_of(left.value, left.axis_of(label), b));
  for (const int64_t label : columns) sizes.push_back(size_of(right.value, right.axis_of(label), b));
  return {reshaped(product, sizes, b), labels};
}

Replacement spell_out_einsum(Node& node, Builder& b) {
  const EinsumLabels labels = einsum_labels(OpView(node)).value();
  const auto needed_from = [&](size_t slot) {
    Ints needed = labels.result;
    for (; slot < labels.operands.size(); ++slot) needed = joined({needed, labels.operands[slot]});
    return needed;
  };
  const auto operand = [&](size_t slot) {
    return without_diagonals({node.input(slot), labels.operands[slot]}, b);
  };
  Term total = summed(operand(0), needed_from(1), b);
  for (size_t slot = 1; slot < labels.operands.size(); ++slot) {
    const Ints needed = needed_from(slot + 1);
    total = contracted(total, summed(operand(slot), joined({needed, total.labels}), b), needed, b);
  }
  return b.op("Identity", {total.permuted_to(labels.result, b).value});
}

bool has_matrix_type_and_ranks(const Node& node) {
  return has_numeric_data(node) && bit_width(node.input(0)->dtype) >= 32 &&
         std::ranges::all_of(node.inputs(), [](const Value* input) { return input && input->shape; });
}

}  // namespace

std::vector<Lowering> einsum_lowerings() {
  return {{"spell-out-einsum", {"Einsum"}, has_matrix_type_and_ranks, spell_out_einsum}};
}

}  // namespace skewline::cpu
