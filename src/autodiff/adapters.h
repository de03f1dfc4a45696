#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/module.h"

// A low-rank adapter turns the product x W into x W + scale x A B, where W is frozen, and A and B are narrow.
namespace skewline::train {

struct AdapterChoice {
  /// Over the names of the products and of their weights. Empty for all whose weights nothing else reads.
  std::vector<std::string> globs;
  int64_t rank = 0;
  double scale = 1;
};

/// Gives the chosen products adapters that change nothing yet, and returns the names of their new weights.
/// The module has its facts and no functions. Throws an OptionError if a glob matches no product.
std::vector<std::string> add_adapters(Module& module, const AdapterChoice& choice, int64_t seed);

/// For the module that `add_adapters` was given. Takes the adapters out of `trained`, and merges each into
/// its weight, where that is float32 and nothing else reads it, or else adds it to the module. The merged
/// default of an input is put into `trained`.
void place_adapters(Module& module, const AdapterChoice& choice, std::map<std::string, Tensor>& trained);

}  // namespace skewline::train
