#include "ir/elements.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

bool has_known_elements(const Value& value) {
  return value.elements && value.sizes() && std::ranges::none_of(*value.elements, &Dim::is_unknown);
}

Rule fold_known_sizes() {
  return Rule("fold-known-sizes", "Shape arithmetic whose result is known is that constant")
      .replace([](Node& node, Builder& b) -> Replacement {
        const Value& result = *node.output();
        const bool is_short = has_known_elements(result) && result.elements->size() <= 16;
        const auto numbers = is_short ? constants_of(*result.elements) : std::nullopt;
        return numbers ? b.constant(integer_tensor(result.dtype, result.sizes().value(), *numbers)) : nullptr;
      });
}

Rule merge_equal_sizes() {
  return Rule("merge-equal-sizes",
              "Shape arithmetic that gives the same sizes as an earlier node is that node")
      .replace([](Node& node, Builder& b) -> Replacement {
        Value* result = node.output();
        if (!has_known_elements(*result)) return {};
        size_t hash = result->rank();
        for (const Dim& element : *result->elements) hash = hash * 1000003 + element.hash();
        return b.first_like(result, hash, [&](const Value& other) {
          const Node* earlier = other.producer();
          return earlier && earlier->position < node.position && earlier->placement == node.placement &&
                 other.dtype == result->dtype && other.has_shape_of(*result) &&
                 other.elements == result->elements;
        });
      });
}

/// The nearest Shape nodes that the value is computed from.
std::vector<Value*> shapes_behind(Value* value, const Builder& b) {
  constexpr size_t kMaxVisited = 32;
  std::vector<Value*> shapes;
  std::vector<Value*> visited{value};
  for (size_t next = 0; next < std::min(visited.size(), kMaxVisited); ++next) {
    const Node* node = next == 0 ? value->producer() : b.producer(visited[next]);
    if (!node || !visited[next]->elements) continue;
    if (node->is("Shape"))
      shapes.push_back(visited[next]);
    else
      std::ranges::copy(node->operands(), std::back_inserter(visited));
  }
  return shapes;
}

Rule gather_sizes_at_once() {
  return Rule("gather-sizes-at-once", "A list of sizes that all come from one Shape is one Gather of it")
      .on({"Concat", "Unsqueeze", "Squeeze", "Reshape", "Gather", "Slice", "Cast"})
      .replace([](Node& node, Builder& b) -> Replacement {
        const Value& result = *node.output();
        const bool is_one_step = !node.is("Concat") && node.input(0)->producer("Shape");
        if (is_one_step || result.dtype != DType::Int64 || !has_known_elements(result)) return {};
        for (Value* shape : shapes_behind(node.output(), b)) {
          Ints indices;
          for (const Dim& element : *result.elements) {
            const auto found = std::ranges::find(*shape->elements, element);
            if (found != shape->elements->end()) indices.push_back(found - shape->elements->begin());
          }
          if (indices.size() != result.elements->size()) continue;
          return b.op("Gather", {shape, b.constant(Tensor::of(result.sizes().value(), indices))});
        }
        return {};
      });
}

Rule fold_reshape_target() {
  return Rule("fold-reshape-target",
              "A computed Reshape target is a constant, with 0 for kept sizes and -1 for one more")
      .on({"Reshape"})
      .replace([](Node& node, Builder& b) -> Replacement {
        return node.input(1)->is_constant() ? nullptr : view_as(node.input(0), *node.output(), b);
      });
}

Rule fold_expand_target() {
  return Rule("fold-expand-target", "A computed Expand target is a constant, with 1 for kept sizes")
      .on({"Expand"})
      .replace([](Node& node, Builder& b) -> Replacement {
        const Value& data = *node.input(0);
        const Value& result = *node.output();
        if (node.input(1)->is_constant() || !data.shape || !result.shape) return {};
        Ints target;
        for (int axis = -result.rank(); axis < 0; ++axis) {
          const bool is_kept = -axis <= data.rank() && data.dim(axis) == result.dim(axis);
          if (!is_kept && !result.dim(axis).is_constant()) return {};
          target.push_back(is_kept ? 1 : result.dim(axis).value());
        }
        return b.like(node, {node.input(0), b.integers(target)});
      });
}

}  // namespace

RuleSet shape_rules() {
  return {fold_known_sizes(), merge_equal_sizes(), gather_sizes_at_once(), fold_reshape_target(),
          fold_expand_target()};
}

}  // namespace skewline
