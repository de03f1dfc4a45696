#pragma once

#include "ir/module.h"
#include "ops/op_info.h"

namespace skewline {

/// Makes a model that was just read ready for passes: marks the nodes whose meaning is not known as opaque,
/// checks the others against their schemas, and infers all facts. Throws a ModelError that names the node.
void check_and_infer(Module& module);

/// What can be told of the outputs. Throws an Error that names the node if the inputs cannot be right.
std::vector<Facts> infer_outputs(const OpView& op);

/// Refreshes the facts of the node's outputs. A node that is bound to fail is left as it is.
void update_facts(Node& node);

/// What can be told of the outputs of `body`, which has no subgraphs, when it is given the inputs of `call`.
std::vector<Facts> infer_call(const Graph& body, const OpView& call);

}  // namespace skewline
