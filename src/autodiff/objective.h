#pragma once

#include <string>
#include <vector>

#include "autodiff/terms.h"
#include "autodiff/weights.h"
#include "ir/module.h"

// What turns a model into the forward pass of training.
namespace skewline::train {

/// Throws an OptionError unless the graph has a floating-point output of that name.
size_t find_float_output(const Graph& graph, const std::string& name);

/// Converts a module that is older than `opset`.
void raise_opset(Module& module, int opset);

/// The names of the means and variances of all BatchNormalization nodes. Throws unless each is an initializer
/// that nothing else reads.
std::vector<std::string> running_statistics(const Graph& graph);

/// With lifted `statistics`, each BatchNormalization works from those of its batch, and their new values
/// become outputs, in order. With none, it uses its own.
void set_batch_norm_mode(Module& module, const std::vector<Weight>& statistics);

/// Each Dropout draws its mask from the scalar `key`, or does nothing if that is null.
void set_dropout_mode(Module& module, Value* key);

/// Switches training off in the nodes that have it on, but for a Dropout whose mode each request gives, and a
/// batch norm whose statistics are read.
void set_inference_mode(Module& module);

/// A decoder is trained on whole texts, so its cache starts empty. Leaves such inputs unread, and returns the
/// numbers of the others.
std::vector<size_t> empty_the_cache(Module& module, size_t input_count);

/// Labels of this value do not count.
inline constexpr int64_t kIgnoredLabel = -100;

/// Summed over all labels. The classes are along the last axis.
Term cross_entropy(Term logits, Term labels);
/// How many labels are the likeliest class.
Term count_right(Term logits, Term labels);
/// Summed over all elements.
Term squared_error(Term prediction, Term target);

}  // namespace skewline::train
