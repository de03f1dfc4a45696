#pragma once

#include <unordered_set>

#include "partition/assignment.h"
#include "partition/model_parts.h"

// A runtime computes a node in integers only if it sees the DequantizeLinear before it and the QuantizeLinear
// after it. So such a group is never parted, and a cut beside it passes the quantized tensor.
namespace skewline {

/// Gives each reader of one of `nodes` that is a DequantizeLinear a copy of its own, so that the readers can
/// be parted. The graph is sorted if that changes it.
void separate_dequantizers_among(const std::vector<Node*>& nodes);

/// The same for the activations of a model, but for the tensors to cut at.
void separate_dequantizers(Module& module, const std::vector<std::string>& cuts);

/// Gives the nodes of each group one backend: that of its main node, or with `needs_all` the default one
/// unless all have another. The assignment is of all nodes of the main graph.
void place_quantized_groups(const Module& module, bool needs_all, Assignment& assignment);

/// Marks each group whose main node `is_meant` as one that may not be parted. `flow` is that of `nodes`.
void join_quantized_groups(const std::vector<Node*>& nodes, FunctionRef<bool(const Node*)> is_meant,
                           Dataflow& flow);

/// The same for all groups of a model. Throws an OptionError, which names the tensor to take instead, if one
/// of `cuts` is inside a group that is computed in integers.
void join_quantized_groups(ModelParts& parts, const std::vector<std::string>& cuts);

/// The members of the groups that a runtime computes in integers.
std::unordered_set<const Node*> quantized_nodes_among(const std::vector<Node*>& nodes);

}  // namespace skewline
