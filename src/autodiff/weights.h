#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/module.h"

// While a model is simplified its weights are inputs, so that no rule can fold one away or merge two.
namespace skewline::train {

struct Weight {
  std::string name;
  Tensor initial;
  /// Which input of the graph it is.
  size_t input;
  /// False for an initializer that the model itself lists as an input.
  bool was_constant;
};

/// The names of the floating-point initializers that match any of the `globs`. With none, all but scalars,
/// lone factors and the like, masks, and running statistics. Throws an OptionError if a glob matches none.
std::vector<std::string> choose_weights(const Module& module, const std::vector<std::string>& globs);

/// Makes inputs of the initializers that have those names.
std::vector<Weight> lift_weights(Graph& graph, const std::vector<std::string>& names);

/// Undoes that, with the `initial` elements that the weights have now.
void restore_weights(Module& module, const std::vector<Weight>& weights);

/// Gives initializers new elements, by name, for writing. What the file had as Constant nodes becomes such
/// again, so that it is not taken for weights the next time.
void store_weights(Module& module, const std::map<std::string, Tensor>& trained);

}  // namespace skewline::train
