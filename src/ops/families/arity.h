#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/fail.h"
#include "ops/op_info.h"

// For the inference of operators that ONNX has no schema for, which must check the signature too.
namespace skewline {

/// Throws unless the first `required` inputs are there, and at most `inputs` in all.
inline void require_inputs(const OpView& op, size_t required, size_t inputs) {
  for (size_t slot = 0; slot < std::max(required, op.input_count()); ++slot) {
    if (slot < required && !op.has(slot)) fail("input {} is missing", slot);
    if (slot >= inputs && op.has(slot)) fail("it takes no more than {} inputs", inputs);
  }
}

/// Gives the node as many of the operator's `results` as it asks for.
inline void give_results(std::vector<Type> results, std::span<Facts> out) {
  if (out.empty() || out.size() > results.size())
    fail("it gives between 1 and {} outputs, not {}", results.size(), out.size());
  for (size_t index = 0; index < out.size(); ++index) out[index] = {std::move(results[index])};
}

/// An attribute that must be there, and that is a size.
inline int64_t required_size(const OpView& op, std::string_view attribute) {
  const int64_t size = op.node.attributes.integer(attribute, 0);
  if (size < 1 || size > INT32_MAX) fail("it needs a positive {} that fits int32", attribute);
  return size;
}

/// Throws if the input is there, and provably has another shape.
inline void require_shape(const OpView& op, size_t slot, std::string_view what, const Shape& shape) {
  if (!op.has(slot) || !op[slot].shape) return;
  const auto may_equal = [](const Dim& a, const Dim& b) { return !a.differs_from(b); };
  if (!std::ranges::equal(*op[slot].shape, shape, may_equal))
    fail("its {} must have the shape {}, not {}", what, to_string(shape), op[slot].to_string());
}

/// Throws if the input is there, and provably has another number of elements.
inline void require_elements(const OpView& op, size_t slot, std::string_view what, const Dim& count) {
  if (op.has(slot) && op[slot].shape && product(*op[slot].shape).differs_from(count))
    fail("its {} must have {} elements, not {}", what, count.to_string(), op[slot].to_string());
}

}  // namespace skewline
