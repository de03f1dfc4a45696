#pragma once

#include <map>
#include <string>
#include <vector>

#include "autodiff/weight_choice.h"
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

/// Makes inputs of the constants and initializers that have those names.
std::vector<Weight> lift_weights(Graph& graph, const std::vector<std::string>& names);

/// Undoes that, with the `initial` elements that the weights have now.
void restore_weights(Module& module, const std::vector<Weight>& weights);

/// Gives weights new elements, by name, for writing.
void store_weights(Module& module, const std::map<std::string, Tensor>& trained);

}  // namespace skewline::train
