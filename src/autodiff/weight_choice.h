#pragma once

#include <string>
#include <vector>

#include "ir/module.h"

// A file does not say which of its tensors were learnt. These tell from how each is held, used and filled.
namespace skewline::train {

/// The names of the weights that match any of the `globs`, or whose readers do, or with none of all. Scalars,
/// lone factors and the like, masks, running statistics and Constant nodes count only if they are named in
/// full. Throws an OptionError if a glob matches none, and a ModelError if the choice includes a weight that
/// has been lost.
std::vector<std::string> choose_weights(const Module& module, const std::vector<std::string>& globs);

/// The initializers that may be weights, quantized ones included. None of their elements is read.
std::vector<const Value*> stored_weights(const Module& module);

/// Simplifying can merge equal weights, drop one that has no effect yet, or fold one with its mask. Results
/// stay the same, but training would not, so the file must say which weights it has lost.
class FragileWeights {
 public:
  explicit FragileWeights(const Module& original);

  void note_losses(Module& simplified) const;

 private:
  /// Weights that are equal are lost together.
  std::vector<std::vector<std::string>> groups_;
};

}  // namespace skewline::train
