#pragma once

#include <span>

#include "ir/module.h"

namespace skewline::plugin {

/// Nodes of the host's graph that our kernels run as one.
struct Claim {
  /// Their origins.
  std::vector<int32_t> nodes;
  /// They alone, with ports that have the names of the host's values.
  Module source;
  /// The same, lowered for the types that those ports declare.
  Module lowered;
};

/// What a session would run natively: all of the model if it can, and otherwise the parts that pay for
/// leaving the host's kernels.
std::vector<Claim> choose_claims(Module model);

/// Whether a call from the host would be a noticeable share of its time.
bool is_light(const Claim& claim);

/// Compiles a claim's source for inputs of other shapes. Throws a ModelError unless our kernels can run it.
Module lower_for(const Module& source, std::span<const Type> inputs);

std::vector<Type> input_types(const Module& source);

}  // namespace skewline::plugin
