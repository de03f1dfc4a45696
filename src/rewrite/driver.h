#pragma once

#include <map>
#include <string>

#include "ir/module.h"
#include "rewrite/rule.h"

namespace skewline {

/// How often each rule fired, by name. Nodes that were dead count under "dead-code".
using RuleCounts = std::map<std::string, int64_t>;

/// Applies the rules until none fires, in subgraphs and functions too, and drops dead nodes and unused
/// constants. Outputs, names, placement, ordering constraints and origins are kept right here, so that no
/// rule has to. The module must have been through `check_and_infer`.
RuleCounts apply_rules(Module& module, const RuleSet& rules, const RewriteOptions& options);

}  // namespace skewline
