#include "schedule/carry.h"

#include <algorithm>

#include "base/text.h"
#include "schedule/node_maker.h"

namespace skewline {
namespace {

size_t index_of(const std::vector<Port>& ports, const std::string& name, const char* kind) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    fail<OptionError>("cannot carry '{}': the model has no {} of that name{}", name, kind,
                      suggest(name, names));
  return found - names.begin();
}

bool contradict(const Type& given, const Type& wanted) {
  if (given.is_known() && given.dtype != wanted.dtype) return true;
  if (!given.shape || !wanted.shape) return false;
  return !std::ranges::equal(*given.shape, *wanted.shape, [](const Dim& a, const Dim& b) {
    return !a.is_constant() || !b.is_constant() || a == b;
  });
}

}  // namespace

std::vector<Carry> find_carries(const Graph& graph, const std::map<std::string, std::string>& names) {
  std::vector<Carry> carries;
  for (const auto& [output, input] : names) {
    const Carry carry{index_of(graph.output_ports(), output, "output"),
                      index_of(graph.input_ports(), input, "input")};
    if (std::ranges::count(carries, carry.input, &Carry::input) > 0)
      fail<OptionError>("two outputs are carried into '{}'", input);
    const Type& given = graph.output_ports()[carry.output].declared;
    const Type& wanted = graph.input_ports()[carry.input].declared;
    if (contradict(given, wanted))
      fail<OptionError>("cannot carry '{}' into '{}': one is {}, and the other {}", output, input,
                        given.to_string(), wanted.to_string());
    carries.push_back(carry);
  }
  return carries;
}

void give_states_nodes(Module& module, const std::vector<Carry>& carries) {
  Graph& graph = *module.graph;
  for (const Carry& carry : carries) {
    if (Value* state = graph.outputs()[carry.output]; !state->producer())
      graph.set_output(carry.output, NodeMaker(graph, module.opset()).copy(state));
  }
  graph.sort();
}

void close_cycles(const Graph& graph, const std::vector<Carry>& carries, GraphFlow& flow) {
  const std::vector<Value*> inputs = graph.inputs();
  for (const Carry& carry : carries) {
    const int given = flow.tensor_of(graph.outputs()[carry.output]);
    const int taken = flow.tensor_of(inputs[carry.input]);
    flow.flow.tensors[taken].producer = flow.flow.tensors[given].producer;
    flow.flow.tensors[taken].is_weight = false;
  }
}

}  // namespace skewline
