#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/module.h"
#include "partition/parts.h"

namespace skewline {

/// An output that is the next request's input. Both are indices among the graph's ports.
struct Carry {
  size_t output;
  size_t input;
};

/// From the names of outputs to those of inputs. Throws an OptionError if one is unknown, or their types
/// differ.
std::vector<Carry> find_carries(const Graph& graph, const std::map<std::string, std::string>& names);

/// A state lives in the stage of the node that makes it, so one that is an input or a constant gets an
/// Identity.
void give_states_nodes(Module& module, const std::vector<Carry>& carries);

/// Makes each carried input a result of the node that makes its output. No reader is then placed before that
/// node, and each cycle stays within one stage.
void close_cycles(const Graph& graph, const std::vector<Carry>& carries, GraphFlow& flow);

}  // namespace skewline
