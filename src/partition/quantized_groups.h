#pragma once

#include "partition/assignment.h"
#include "partition/model_parts.h"

// A runtime computes a node in integers only if it sees the DequantizeLinear before it and the QuantizeLinear
// after it. So such a group is never parted, and a cut beside it passes the quantized tensor.
namespace skewline {

/// Gives each reader of an activation a DequantizeLinear of its own, so that the readers can be parted.
void separate_dequantizers(Module& module);

/// Gives the nodes of each group one backend: that of its main node, or with `needs_all` the default one
/// unless all have another. The assignment is of all nodes of the main graph.
void place_quantized_groups(const Module& module, bool needs_all, Assignment& assignment);

/// Marks each group in the dataflow as one that may not be parted.
void join_quantized_groups(ModelParts& parts);

/// Throws an OptionError, which names the tensor to take instead, if one of `cuts` is inside a group.
void refuse_cuts_in_quantized_groups(const ModelParts& parts, const std::vector<std::string>& cuts);

}  // namespace skewline
