#pragma once

#include "rewrite/rule.h"

// Operators that have no kernel, but equal a few that do.
namespace skewline::cpu {

/// Whether one of these rules makes the node runnable.
bool can_lower(const Node& node);

/// The standard operators that have a kernel or a lowering, for at least some types. Sorted.
std::vector<std::string> native_operators();

/// Nodes of half precision become nodes of float32, which all other rules then know.
RuleSet widening_rules();

/// Convolutions and pools become their channels-last forms between Transposes, most of which then cancel.
/// Operators without a kernel become those that define them, mostly arithmetic, which is at home in any
/// layout.
RuleSet layout_rules();

/// Gemm becomes MatMul and arithmetic. Run it after folding: packing a weight transposes it for free.
RuleSet gemm_rules();

/// Not among the rules for files, since few runtimes have the operator.
RuleSet swish_rules();

}  // namespace skewline::cpu
