#pragma once

#include <vector>

#include "partition/dataflow/chain.h"

namespace skewline {

/// How long the balancer searches. The result depends on this, and not on the clock.
enum class Effort : uint8_t { Quick, Thorough };

/// Each node's stage, such that no edge runs backwards and the heaviest load is as low as the search can get
/// it. Throws an OptionError, which names a node where one is to blame, if it finds no way.
std::vector<int> balance(const Dataflow& flow, const StageLimits& limits, Effort effort);

/// The same with as few stages as the search can fit the weights into.
std::vector<int> balance_into_fewest(const Dataflow& flow, double max_weight_bytes, Effort effort);

}  // namespace skewline
