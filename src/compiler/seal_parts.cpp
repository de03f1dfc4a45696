#include "compiler/seal_parts.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "backends/runner/sealed_part.h"
#include "base/text.h"
#include "formats/connections.h"
#include "ir/boundary.h"
#include "partition/parts.h"

namespace skewline {
namespace {

/// In lower case, as backends are compared.
std::set<std::string> backends_with_runners(const Connections& connections, const RunnerFactories& runners) {
  std::set<std::string> present;
  for (const Connections::Model& part : connections.parts) present.insert(lower_case(backend_of(part.file)));
  present.erase("");
  std::set<std::string> chosen;
  for (const auto& [backend, factory] : runners) {
    if (!present.contains(lower_case(backend)))
      fail<OptionError>("there is a runner for '{}', but the parts are for {}", backend,
                        present.empty() ? "no backend that their names tell" : join(present, in_quotes));
    if (!chosen.insert(lower_case(backend)).second)
      fail<OptionError>("there are two runners for '{}'", lower_case(backend));
  }
  return chosen;
}

/// What the part's inputs stand for. One that it only hands on is read by none of its nodes.
std::vector<Value*> values_named(const SealedPart& part, const Part& nodes) {
  const Node& first = *nodes.front();
  std::unordered_map<std::string, Value*> known;
  for (Value* input : first.graph().inputs()) known[input->name] = input;
  for (const Node* node : first.graph().nodes()) {
    if (node->placement.stage >= first.placement.stage) continue;
    for (Value* output : node->outputs()) known[output->name] = output;
  }
  for (const Node* node : nodes) {
    for (Value* operand : node->operands()) known[operand->name] = operand;
  }
  std::vector<Value*> values;
  for (const std::string& name : part.inputs) {
    if (!known.contains(name)) fail<ModelError>("nothing gives '{}' to {}", name, part.file);
    values.push_back(known[name]);
  }
  return values;
}

/// Where inference knows no rank, the runner is held to the fixed sizes that its file declares.
Type type_of_result(const Value& value) {
  Type type = value;
  if (type.shape || !value.declared || !value.declared->shape) return type;
  type.shape = value.declared->shape;
  for (Dim& size : *type.shape) size = size.is_constant() ? size : Dim::anonymous();
  return type;
}

void seal(const Part& nodes, SealedPart part) {
  Graph& graph = nodes.front()->graph();
  const Boundary boundary = boundary_of(nodes);
  // The list leaves out inputs that have a default.
  for (const Value* input : boundary.inputs) {
    if (std::ranges::count(part.inputs, input->name) == 0) part.inputs.push_back(input->name);
  }
  for (const Value* output : boundary.outputs) part.outputs.push_back(output->name);
  Node& sealed = graph.add_node(part.as_operator(), values_named(part, nodes), part.outputs.size());
  sealed.name = std::filesystem::path(part.file).filename();
  sealed.placement = nodes.front()->placement;
  sealed.position = nodes.front()->position;
  for (size_t index = 0; Value* old : boundary.outputs) {
    Value* result = sealed.output(index++);
    result->name = old->name;
    result->set_facts({type_of_result(*old)});
    old->replace_uses_with(result);
  }
  for (Node* node : nodes | std::views::reverse) graph.erase(*node);
}

}  // namespace

void seal_parts(Module& module, const std::filesystem::path& list, const RunnerFactories& runners) {
  const Connections connections = read_connections(list);
  const std::set<std::string> chosen = backends_with_runners(connections, runners);
  std::vector<Part> stages(connections.parts.size());
  for (Node* node : module.graph->nodes()) {
    if (node->placement.stage >= std::ssize(stages)) fail<ModelError>("another split has replaced its parts");
    stages[node->placement.stage].push_back(node);
  }
  for (size_t stage = 0; const Connections::Model& part : connections.parts) {
    const Part& nodes = stages[stage++];
    const std::string backend = lower_case(backend_of(part.file));
    if (chosen.contains(backend) && !nodes.empty())
      seal(nodes, {backend, list.parent_path() / part.file, part.inputs});
  }
  module.graph->sort();
  module.graph->drop_unused_constants();
}

}  // namespace skewline
