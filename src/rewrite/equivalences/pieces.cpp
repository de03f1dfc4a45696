#include <map>

#include "ops/axes.h"
#include "rewrite/equivalences/spellings.h"

namespace skewline {
namespace {

/// A dense run of one axis, whose size is fixed.
struct Run {
  int64_t axis;
  int64_t start;
  int64_t count;

  auto operator<=>(const Run&) const = default;
};

/// The runs of `x` that are the root's outputs, in ascending order.
struct Pieces {
  Value* x;
  std::vector<Run> runs;
};

std::vector<Run> sliced_run(const Node& node) {
  const auto ranges = slice_ranges(OpView(node));
  std::vector<Run> runs;
  for (int axis = 0; ranges && axis < std::ssize(*ranges); ++axis) {
    const auto& [start, count, step] = (*ranges)[axis];
    if (step == 1 && count == node.input(0)->dim(axis)) continue;
    if (!runs.empty() || step != 1 || !start.is_constant() || !count.is_constant()) return {};
    runs.push_back({axis, start.value(), count.value()});
  }
  return runs;
}

std::vector<Run> split_runs(const Node& node, int64_t axis) {
  std::vector<Run> runs;
  int64_t start = 0;
  for (const Value* output : node.outputs()) {
    if (!output->shape || !output->dim(axis).is_constant()) return {};
    start += runs.emplace_back(axis, start, output->dim(axis).value()).count;
  }
  return runs;
}

std::vector<Run> gathered_run(const Node& node, int64_t axis) {
  const Dim& size = node.input(0)->dim(axis);
  auto indices = node.input(1)->integers();
  if (!indices || indices->empty() || !size.is_constant()) return {};
  for (int64_t& index : *indices) index += index < 0 ? size.value() : 0;
  const Run run{axis, indices->front(), std::ssize(*indices)};
  if (run.start < 0 || run.start > size.value() - run.count) return {};
  return *indices == axes_between(run.start, run.start + run.count) ? std::vector{run} : std::vector<Run>();
}

std::optional<Pieces> read_pieces(const Node& node, Builder&) {
  Value* x = node.input(0);
  if (!x->shape || !node.output()->shape) return std::nullopt;
  const int64_t axis = node.is("Slice") ? 0 : resolve_axis(node.attributes.integer("axis", 0), x->rank());
  std::vector<Run> runs = node.is("Slice")   ? sliced_run(node)
                          : node.is("Split") ? split_runs(node, axis)
                                             : gathered_run(node, axis);
  if (runs.empty() || !x->dim(runs.front().axis).is_constant() ||
      std::ranges::count(runs, 0, &Run::count) > 0)
    return std::nullopt;
  return Pieces{x, std::move(runs)};
}

Replacement write_each(const Pieces& pieces, Builder& b, FunctionRef<Value*(const Run&)> take) {
  std::vector<Value*> results;
  for (size_t index = 0; index < pieces.runs.size(); ++index) {
    const Value& old = *b.root().output(index);
    Value* piece = old.is_used() ? take(pieces.runs[index]) : nullptr;
    results.push_back(piece ? view(piece, *old.shape, b) : nullptr);
  }
  return results;
}

Value* sliced(Value* x, const Run& run, Builder& b) {
  return b.slice(x, {run.start}, {run.start + run.count}, {run.axis});
}

Replacement write_slices(const Pieces& pieces, Builder& b) {
  return write_each(pieces, b, [&](const Run& run) { return sliced(pieces.x, run, b); });
}

Replacement write_gathers(const Pieces& pieces, Builder& b) {
  return write_each(pieces, b, [&](const Run& run) {
    return b.op("Gather", {pieces.x, b.integers(axes_between(run.start, run.start + run.count))},
                {{"axis", run.axis}});
  });
}

Replacement write_split(const Pieces& pieces, Builder& b) {
  if (pieces.runs.size() > 1) return {};
  return write_each(pieces, b, [&](const Run& run) {
    Ints sizes{run.start, run.count, pieces.x->dim(run.axis).value() - run.start - run.count};
    std::erase(sizes, 0);
    return b.split(pieces.x, run.axis, sizes).output(run.start == 0 ? 0 : 1);
  });
}

/// Computes a run of a value from the same run of some layer's weights, so that nothing is cut at run time.
class Narrower {
 public:
  explicit Narrower(Builder& b) : b_(b) {}

  /// Null if it cannot be done in a few nodes.
  Value* narrow(Value* x, const Run& run) {
    constexpr size_t kMostNodes = 32;
    if (x->dim(run.axis) == run.count) return x;
    if (is_weight(x)) return sliced(x, run, b_);
    if (const auto known = narrowed_.find({x, run}); known != narrowed_.end()) return known->second;
    const Node* node = x->producer();
    if (!node || !node->is_standard() || ++visits_ > kMostNodes ||
        !std::ranges::all_of(node->operands(),
                             [](const Value* operand) { return operand->shape.has_value(); }))
      return nullptr;
    return narrowed_[{x, run}] = through(*node, run);
  }

 private:
  Value* through(const Node& node, const Run& run) {
    if (has_trait(node, Trait::View)) return through_view(node, run);
    if (node.is("Concat")) return from_operands(node, run);
    std::vector<Value*> inputs = node.inputs();
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (!inputs[slot]) continue;
      const auto axis = axis_of_input(node, slot, run.axis);
      if (axis == kWhole) continue;
      if (!axis || inputs[slot]->dim(*axis) != node.output()->dim(run.axis)) return nullptr;
      if (!(inputs[slot] = narrow(inputs[slot], {*axis, run.start, run.count}))) return nullptr;
    }
    Node& copy = b_.node(node, inputs);
    copy.name = node.name;
    return copy.output();
  }

  static constexpr int64_t kWhole = -1;

  /// The axis of an input that runs along `axis` of the result; kWhole if each place there reads all of it.
  static std::optional<int64_t> axis_of_input(const Node& node, size_t slot, int64_t axis) {
    const Value& input = *node.input(slot);
    const int64_t aligned = axis - node.output()->rank() + input.rank();
    const int64_t broadcast = aligned < 0 || input.dim(aligned) == 1 ? kWhole : aligned;
    if (has_trait(node, Trait::Elementwise)) return broadcast;
    if (node.is("Transpose")) return permutation_of(OpView(node)).value()[axis];
    if (node.is("Conv") && axis == 1 && node.attributes.integer("group", 1) == 1)
      return slot == 0 ? kWhole : 0;
    if (axis + 1 != node.output()->rank()) return std::nullopt;
    if (node.is("MatMul") && node.input(1)->rank() == 2) return slot == 0 ? kWhole : 1;
    if (!node.is("Gemm")) return std::nullopt;
    return slot == 0 ? kWhole : slot == 2 ? broadcast : node.attributes.integer("transB", 0) != 0 ? 0 : 1;
  }

  /// An axis that has as many elements before it covers the same memory, in steps of another size.
  Value* through_view(const Node& node, const Run& run) {
    Value* x = node.input(0);
    Shape shape = *node.output()->shape;
    const Dim before = product(std::span(shape).first(run.axis));
    for (int axis = 0; axis < x->rank(); ++axis) {
      if (x->dim(axis) == 1 || !x->dim(axis).is_constant() ||
          product(std::span(*x->shape).first(axis)) != before)
        continue;
      const auto start = Dim::divide_exactly(x->dim(axis) * run.start, shape[run.axis]);
      const auto count = Dim::divide_exactly(x->dim(axis) * run.count, shape[run.axis]);
      Value* piece = start && count ? narrow(x, {axis, start->value(), count->value()}) : nullptr;
      shape[run.axis] = run.count;
      return piece ? view(piece, shape, b_) : nullptr;
    }
    return nullptr;
  }

  Value* from_operands(const Node& concat, const Run& run) {
    if (resolve_axis(concat.attributes.integer("axis", 1), concat.output()->rank()) != run.axis)
      return nullptr;
    std::vector<Value*> pieces;
    int64_t offset = 0;
    for (Value* operand : concat.inputs()) {
      if (!operand->dim(run.axis).is_constant()) return nullptr;
      const int64_t size = operand->dim(run.axis).value();
      const int64_t start = std::max<int64_t>(run.start - offset, 0);
      const int64_t end = std::min(run.start + run.count - offset, size);
      if (start < end && !pieces.emplace_back(narrow(operand, {run.axis, start, end - start})))
        return nullptr;
      offset += size;
    }
    return pieces.size() == 1 ? pieces.front() : b_.like(concat, pieces);
  }

  Builder& b_;
  size_t visits_ = 0;
  std::map<std::pair<const Value*, Run>, Value*> narrowed_;
};

Replacement write_narrower_layers(const Pieces& pieces, Builder& b) {
  // A value that is also read whole would be computed twice.
  const auto takes_pieces = [](const Use& use) {
    return use.node->is("Slice") || use.node->is("Split") || use.node->is("Gather");
  };
  if (!std::ranges::all_of(pieces.x->uses(), takes_pieces)) return {};
  return write_each(pieces, b, [&](const Run& run) { return Narrower(b).narrow(pieces.x, run); });
}

}  // namespace

RuleSet piece_spellings() {
  return spellings<Pieces>("pieces", {"Slice", "Split", "Gather"}, read_pieces,
                           {write_slices, write_split, write_gathers, write_narrower_layers});
}

}  // namespace skewline
