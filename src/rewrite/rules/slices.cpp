#include <map>

#include "ops/axes.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

/// A Slice's own numbers for each axis that it lists.
struct Cuts {
  Ints starts, ends, axes, steps;
};

std::optional<Cuts> constant_cuts(const Node& slice) {
  const OpView view(slice);
  const auto starts = view.integers("starts", 1);
  const auto ends = view.integers("ends", 2);
  if (!starts || !ends || !slice_ranges(view)) return std::nullopt;
  Cuts cuts{*starts, *ends, view.integers("axes", 3).value(),
            view.integers("", 4, Ints(starts->size(), 1)).value()};
  for (int64_t& axis : cuts.axes) axis = resolve_axis(axis, slice.input(0)->rank());
  while (cuts.axes.size() < starts->size()) cuts.axes.push_back(std::ssize(cuts.axes));
  return cuts;
}

Rule merge_slices() {
  return Rule("merge-slices", "Two Slices in a row are one")
      .on({"Slice"})
      .replace([](Node& node, Builder& b) -> Replacement {
        const Node* earlier = b.producer(node.input(0), "Slice");
        auto cuts = earlier ? constant_cuts(*earlier) : std::nullopt;
        const auto later = constant_cuts(node);
        if (!cuts || !later) return {};
        for (size_t i = 0; i < later->axes.size(); ++i) {
          const size_t same = std::ranges::find(cuts->axes, later->axes[i]) - cuts->axes.begin();
          if (same == cuts->axes.size()) {
            cuts->starts.push_back(later->starts[i]);
            cuts->ends.push_back(later->ends[i]);
            cuts->axes.push_back(later->axes[i]);
            cuts->steps.push_back(later->steps[i]);
            continue;
          }
          const SliceRange outer = slice_ranges(OpView(*earlier)).value()[later->axes[i]];
          const SliceRange inner = slice_ranges(OpView(node)).value()[later->axes[i]];
          const Dim start = outer.start + inner.start * outer.step;
          const Dim step = Dim(outer.step) * inner.step;
          const Dim end = start + inner.count * step;
          if (outer.step < 0 || inner.step < 0 || !start.is_constant() || !step.is_constant() ||
              !end.is_constant())
            return {};
          cuts->starts[same] = start.value();
          cuts->ends[same] = end.value();
          cuts->steps[same] = step.value();
        }
        return b.slice(earlier->input(0), cuts->starts, cuts->ends, cuts->axes, cuts->steps);
      });
}

/// A Slice that takes one dense run of one fixed axis.
struct Piece {
  int64_t axis;
  int64_t start;
  int64_t count;
};

std::optional<Piece> as_piece(const Node& node) {
  const auto ranges = node.is("Slice") ? slice_ranges(OpView(node)) : std::nullopt;
  std::optional<Piece> piece;
  for (int axis = 0; ranges && axis < std::ssize(*ranges); ++axis) {
    const SliceRange& range = (*ranges)[axis];
    const Dim& size = node.input(0)->dim(axis);
    if (range.step == 1 && range.count == size) continue;
    if (piece || range.step != 1 || !size.is_constant() || !range.start.is_constant() ||
        !range.count.is_constant() || range.count == 0)
      return std::nullopt;
    piece = {axis, range.start.value(), range.count.value()};
  }
  return piece;
}

Rule slices_as_split() {
  return Rule("slices-as-split", "Slices that share out one axis are a Split")
      .on({"Slice"})
      .replace([](Node& node, Builder& b) -> Replacement {
        Value* whole = node.input(0);
        const auto first = as_piece(node);
        if (!first || first->start != 0 || whole->is_constant() || whole->elements) return {};
        // Among many readers, only the first that starts at 0 looks at the others.
        constexpr size_t kFewReaders = 32;
        const size_t hash = std::hash<const Value*>{}(whole) + first->axis;
        const auto reads_whole = [&](const Value& other) { return other.producer()->input(0) == whole; };
        if (whole->uses().size() > kFewReaders &&
            b.first_like(node.output(), hash, reads_whole) != node.output())
          return {};
        std::map<int64_t, std::pair<int64_t, const Node*>> by_start;
        for (const Use& use : whole->uses()) {
          const bool is_free = use.slot == 0 && !use.node->has_constraints() && b.may_absorb(*use.node);
          if (const auto piece = is_free ? as_piece(*use.node) : std::nullopt;
              piece && piece->axis == first->axis)
            by_start[piece->start] = {piece->count, use.node};
        }
        Ints sizes{first->count};
        std::vector<const Node*> others;
        for (int64_t next = first->count; whole->dim(first->axis) != next; next += sizes.back()) {
          if (!by_start.contains(next)) return {};
          sizes.push_back(by_start[next].first);
          others.push_back(by_start[next].second);
        }
        const Node& split = b.split(whole, first->axis, sizes);
        for (size_t index = 0; index < others.size(); ++index)
          b.also_replace(others[index]->output(), split.output(index + 1));
        return split.output();
      });
}

/// From the front, if the rank is known.
int64_t axis_of(const Node& node) {
  const int64_t axis = node.attributes.integer("axis", 0);
  return axis < 0 && node.output()->shape ? axis + node.output()->rank() : axis;
}

Rule flatten_concat() {
  return Rule("flatten-concat",
              "A Concat takes in the Concats before it on its axis, and drops empty operands")
      .on({"Concat"})
      .replace([](Node& node, Builder& b) -> Replacement {
        // Absorbing long lists one level at a time would copy them again at every level.
        constexpr size_t kMaxAbsorbed = 64;
        std::vector<Value*> inputs;
        for (Value* input : node.inputs()) {
          const Node* inner = b.sole_producer(input, "Concat");
          if (inner && axis_of(*inner) == axis_of(node) && inner->inputs().size() <= kMaxAbsorbed)
            inputs.insert(inputs.end(), inner->inputs().begin(), inner->inputs().end());
          else if (!input->shape || input->dim(axis_of(node)) != 0)
            inputs.push_back(input);
        }
        return inputs.empty() || inputs == node.inputs() ? nullptr : b.like(node, inputs);
      });
}

Rule cancel_split_concat() {
  return Rule("cancel-split-concat", "A Concat of all parts of a Split, in order, is the whole")
      .on({"Concat"})
      .replace([](Node& node, Builder& b) -> Replacement {
        const Node* split = b.producer(node.input(0), "Split");
        return split && axis_of(*split) == axis_of(node) && split->outputs() == node.inputs()
                   ? split->input(0)
                   : nullptr;
      });
}

Rule slice_of_concat() {
  return Rule("slice-of-concat", "A Slice that takes one operand of a Concat is that operand")
      .on({"Slice"})
      .replace([](Node& node, Builder& b) -> Replacement {
        const Node* concat = b.producer(node.input(0), "Concat");
        const auto piece = concat ? as_piece(node) : std::nullopt;
        if (!piece || piece->axis != axis_of(*concat)) return {};
        // Each Slice walks along the operands, which must not cost their number squared.
        constexpr size_t kFew = 256;
        if (std::min(concat->inputs().size(), node.input(0)->uses().size()) > kFew) return {};
        Dim start = 0;
        for (Value* operand : concat->inputs()) {
          if (start == piece->start && operand->dim(piece->axis) == piece->count) return operand;
          start = start + operand->dim(piece->axis);
        }
        return {};
      });
}

}  // namespace

RuleSet slice_rules() {
  return {slice_of_concat(), merge_slices(), slices_as_split(), cancel_split_concat(), flatten_concat()};
}

}  // namespace skewline
