#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/module.h"

// What a file says of itself in its metadata, for people and for our own tools.
namespace skewline {

struct ModelDescription {
  std::string producer;
  std::string domain;
  int64_t version = 0;
  std::string documentation;
  std::string graph_name;
  std::string graph_documentation;
  std::map<std::string, std::string> properties;
};

ModelDescription description_of(const Module& module);

/// The metadata key of an initializer that was a Constant node or that a rule made, and so is no weight.
inline constexpr const char* kNoWeightKey = "skewline.no_weight";

/// Records the names of weights that a rewrite has merged or dropped, beside those that it has recorded
/// already.
void note_lost_weights(Graph& graph, const std::vector<std::string>& names);
std::vector<std::string> lost_weights(const Graph& graph);

/// Records which input each of an exported pipeline's carried outputs becomes.
void note_carried_states(Graph& graph, const std::map<std::string, std::string>& input_by_output);
std::map<std::string, std::string> carried_states(const Graph& graph);

}  // namespace skewline
