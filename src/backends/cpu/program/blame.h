#pragma once

#include "base/fail.h"
#include "device/memory_budget.h"
#include "ir/graph.h"

namespace skewline::cpu {

/// Puts the node's name before the message of any error.
template <class Work>
auto blaming(const Node& node, Work work) try {
  return work();
} catch (const OverBudget& error) {
  fail<OverBudget>("{}: {}", node.describe(), error.what());
} catch (const Error& error) {
  fail("{}: {}", node.describe(), error.what());
}

/// Reads the condition of an If or a Loop.
inline bool is_true(const Tensor& condition) {
  if (condition.size() != 1) fail("a condition has {} elements, not one", condition.size());
  return condition.bytes().front() != std::byte{0};
}

}  // namespace skewline::cpu
