#include <numeric>

#include "ops/axes.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

/// A value that is `source` with its axes in `order`.
struct Transposed {
  Value* source;
  Ints order;
};

enum class Eagerness : uint8_t { WhenFree, Always };

std::optional<Transposed> as_transposed(const Value* value, Eagerness eagerness, const Builder& b) {
  const Node* node =
      eagerness == Eagerness::Always ? b.producer(value, "Transpose") : b.sole_producer(value, "Transpose");
  const auto order = node ? permutation_of(OpView(*node)) : std::nullopt;
  return order ? std::optional(Transposed{node->input(0), *order}) : std::nullopt;
}

Rule merge_transposes() {
  return Rule("merge-transposes", "Two Transposes in a row are one")
      .on({"Transpose"})
      .replace([](Node& node, Builder& b) -> Replacement {
        const auto inner = as_transposed(node.input(0), Eagerness::Always, b);
        const auto outer = permutation_of(OpView(node));
        if (!inner || !outer) return {};
        // Axis i of the result is axis inner[outer[i]] of the source.
        return b.transpose(inner->source, permuted(inner->order, *outer));
      });
}

bool is_repeated_along_some_axis(const Value& operand, const Value& result) {
  if (!operand.shape || operand.rank() > result.rank()) return false;
  for (int axis = -result.rank(); axis < 0; ++axis) {
    if (result.dim(axis) != 1 && (-axis > operand.rank() || operand.dim(axis) == 1)) return true;
  }
  return false;
}

/// `operand` as it would be before a Transpose into `order`, or null if that is not worth it.
Value* untransposed(Value* operand, const Ints& order, bool may_turn_small_ones, Builder& b) {
  const Node& reader = b.root();
  const auto own = as_transposed(operand, Eagerness::Always, b);
  if (own && own->order == order) return own->source;
  if (!operand->shape || operand->rank() > std::ssize(order)) return nullptr;
  if (!reader.is("Concat") && product(*operand->shape) == 1) return operand;
  const bool is_small = may_turn_small_ones && is_repeated_along_some_axis(*operand, *reader.output());
  if (!is_small && !b.may_rewrite(operand)) return nullptr;
  Ints leading(order.size() - operand->rank());
  std::iota(leading.begin(), leading.end(), 0);
  return b.transpose(leading.empty() ? operand : b.unsqueeze(operand, leading), inverse_permutation(order));
}

/// Whether the operand is not broadcast. Sizes that differ only as expressions nearly always turn out equal.
bool is_whole(const Value& operand, const Node& reader, Eagerness eagerness) {
  const Value& result = *reader.output();
  if (reader.is("Concat") || operand.has_shape_of(result)) return true;
  return eagerness == Eagerness::Always && operand.shape && operand.rank() == result.rank() &&
         !is_repeated_along_some_axis(operand, result);
}

Rule sink_through_elementwise(Eagerness eagerness) {
  return Rule("sink-transpose-elementwise",
              "A Transpose moves past an elementwise operator or a Concat, towards another")
      .on(Trait::Elementwise)
      .on({"Concat"})
      .replace([=](Node& node, Builder& b) -> Replacement {
        std::optional<Transposed> lead;
        bool may_turn_small_ones = false;
        for (const Value* input : node.inputs()) {
          if (lead || !input || !is_whole(*input, node, eagerness)) continue;
          lead = as_transposed(input, eagerness, b);
          // Two thin pieces of a Concat would hand a Transpose back and forth.
          may_turn_small_ones =
              eagerness == Eagerness::Always && !is_repeated_along_some_axis(*input, *node.output());
        }
        if (!lead) return {};
        std::vector<Value*> inputs;
        for (Value* input : node.inputs()) {
          inputs.push_back(input ? untransposed(input, lead->order, may_turn_small_ones, b) : nullptr);
          if (input && !inputs.back()) return {};
        }
        Operator moved = node;
        if (node.is("Concat"))
          moved.attributes.set(
              "axis", lead->order[resolve_axis(node.attributes.integer("axis", 1), std::ssize(lead->order))]);
        return b.transpose(b.node(std::move(moved), inputs).output(), lead->order);
      });
}

Rule sink_through_reduction(Eagerness eagerness) {
  return Rule("sink-transpose-reduction", "A Transpose moves past a reduction")
      .on(Trait::Reduction)
      .replace([=](Node& node, Builder& b) -> Replacement {
        const auto input = as_transposed(node.input(0), eagerness, b);
        const auto reduced = reduced_axes(OpView(node));
        if (!input || !reduced) return {};
        const bool keeps_axes = node.attributes.integer("keepdims", 1) != 0;
        Ints axes;
        Ints kept;
        for (size_t axis = 0; axis < reduced->size(); ++axis)
          ((*reduced)[axis] ? axes : kept).push_back(input->order[axis]);
        if (axes.empty()) return {};
        std::ranges::sort(axes);
        for (int64_t& axis : kept) axis -= std::ranges::lower_bound(axes, axis) - axes.begin();
        Value* result = b.reduce(node.type, input->source, axes, keeps_axes);
        return keeps_axes || !kept.empty() ? b.transpose(result, keeps_axes ? input->order : kept) : result;
      });
}

Rule sink_through_pad(Eagerness eagerness) {
  return Rule("sink-transpose-pad", "A Transpose moves past a Pad")
      .on({"Pad"})
      .replace([=](Node& node, Builder& b) -> Replacement {
        const auto input = as_transposed(node.input(0), eagerness, b);
        const auto amounts = pad_amounts(OpView(node));
        const auto pads = amounts ? constants_of(*amounts) : std::nullopt;
        if (!input || !pads) return {};
        const size_t rank = input->order.size();
        Ints moved(2 * rank);
        for (size_t i = 0; i < moved.size(); ++i)
          moved[input->order[i % rank] + i / rank * rank] = (*pads)[i];
        Operator pad = node;
        std::vector<Value*> inputs{input->source};
        if (node.input(1))
          inputs.push_back(b.integers(moved));
        else
          pad.attributes.set("pads", moved);
        if (node.input(2)) inputs.push_back(node.input(2));
        return b.transpose(b.node(std::move(pad), inputs).output(), input->order);
      });
}

Rule transpose_into_gemm() {
  return Rule("transpose-into-gemm", "A Transpose before a Gemm is its transA or transB")
      .on({"Gemm"})
      .replace([](Node& node, Builder& b) -> Replacement {
        for (const size_t slot : {0, 1}) {
          const auto input = as_transposed(node.input(slot), Eagerness::Always, b);
          if (!input || input->order != Ints{1, 0}) continue;
          const char* flag = slot == 0 ? "transA" : "transB";
          Operator gemm = node;
          gemm.attributes.set(flag, int64_t{node.attributes.integer(flag, 0) == 0});
          std::vector<Value*> inputs = node.inputs();
          inputs[slot] = input->source;
          return b.node(std::move(gemm), inputs).output();
        }
        return {};
      });
}

RuleSet rules_for(Eagerness eagerness) {
  return {merge_transposes(), sink_through_elementwise(eagerness), sink_through_reduction(eagerness),
          sink_through_pad(eagerness), transpose_into_gemm()};
}

}  // namespace

RuleSet transpose_rules() { return rules_for(Eagerness::WhenFree); }
RuleSet eager_transpose_rules() { return rules_for(Eagerness::Always); }

}  // namespace skewline
