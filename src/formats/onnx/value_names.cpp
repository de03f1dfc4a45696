#include "formats/onnx/value_names.h"

#include "base/fail.h"

namespace skewline {

ValueNames::ValueNames(const Graph& graph, const ValueNames* outer) : graph_(graph), outer_(outer) {
  const std::vector<Value*> inputs = graph.inputs();
  for (size_t index = 0; index < inputs.size(); ++index)
    names_[inputs[index]] = claim(graph.input_ports()[index].name);

  std::unordered_map<std::string, size_t> first_port;
  for (size_t index = 0; index < graph.outputs().size(); ++index) {
    const Value* value = graph.outputs()[index];
    const std::string& wish = graph.output_ports()[index].name;
    const auto named = names_.find(value);
    const size_t twin = first_port.try_emplace(wish, index).first->second;
    if (twin != index && graph.outputs()[twin] == value) {
      outputs_.push_back(outputs_[twin]);
    } else if (named != names_.end() && named->second == wish) {
      outputs_.push_back(wish);
    } else {
      outputs_.push_back(claim(wish));
      if (named == names_.end() && &value->graph() == &graph) names_[value] = outputs_.back();
    }
  }

  std::vector<const Value*> rest;
  for (const Value* constant : graph.constants()) rest.push_back(constant);
  for (const Node* node : graph.nodes()) {
    for (const Value* result : node->outputs()) {
      if (result->is_used() || !result->name.empty()) rest.push_back(result);
    }
  }
  names_.reserve(names_.size() + rest.size());
  taken_.reserve(taken_.size() + rest.size());
  // Free wishes first, so that an invented name never displaces one from the file.
  std::erase_if(rest, [&](const Value* value) {
    if (names_.contains(value)) return true;
    if (value->name.empty() || is_taken(value->name)) return false;
    names_[value] = *taken_.insert(value->name).first;
    return true;
  });
  for (const Value* value : rest) names_[value] = claim(value->name);
}

const std::string& ValueNames::operator[](const Value* value) const {
  static const std::string kOmitted;
  if (!value) return kOmitted;
  if (&value->graph() != &graph_) return (*outer_)[value];
  const auto found = names_.find(value);
  return found == names_.end() ? kOmitted : found->second;
}

bool ValueNames::is_taken(const std::string& name) const {
  return taken_.contains(name) || (outer_ && outer_->is_taken(name));
}

std::string ValueNames::claim(const std::string& wish) {
  const std::string stem = wish.empty() ? "value" : wish;
  std::string name = stem;
  while (is_taken(name)) name = text("{}_{}", stem, ++suffixes_[stem]);
  taken_.insert(name);
  return name;
}

}  // namespace skewline
