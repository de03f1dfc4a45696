#pragma once

#include "ir/module.h"
#include "plugin/host.h"

namespace skewline::plugin {

std::vector<const OrtNode*> nodes_of(const Host& host, const OrtGraph* graph);
std::vector<std::string> input_names(const Host& host, const OrtNode* node);
std::vector<std::string> output_names(const Host& host, const OrtNode* node);
/// The host's graph as a module, with copies of its weights. A node's origin is its place in `nodes_of`. One
/// that another provider has taken, or that cannot be read, is of a domain that nothing here knows.
Module read_graph(const Host& host, const OrtGraph* graph);

}  // namespace skewline::plugin
