#include "partition/dataflow/balance.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "base/fail.h"
#include "base/limits.h"
#include "bindings.h"

namespace skewline::python {
namespace {

std::vector<int> balance_nodes(const std::vector<double>& cost, const std::vector<double>& memory,
                               const std::vector<double>& transfer,
                               const std::vector<std::pair<int, int>>& edges,
                               const std::vector<std::vector<int>>& together, double max_memory, int stages) {
  const int count = static_cast<int>(cost.size());
  for (const auto& [name, list] : {std::pair{"cost", &cost}, {"memory", &memory}, {"transfer", &transfer}}) {
    if (list->size() != count)
      fail<OptionError>("{} has {} entries, but there are {} nodes", name, list->size(), count);
    for (int node = 0; node < count; ++node) {
      if (!std::isfinite((*list)[node]) || (*list)[node] < 0)
        fail<OptionError>("the {} of node {} is {}, but must be finite and not negative", name, node,
                          (*list)[node]);
    }
  }
  if (stages < 1 || stages > limits::kThreads)
    fail<OptionError>("stages must be between 1 and {}, not {}", limits::kThreads, stages);
  if (std::isnan(max_memory)) fail<OptionError>("max_memory must be a number");
  const auto checked = [&](int node) {
    if (node < 0 || node >= count) fail<OptionError>("there is no node {}: there are {}", node, count);
    return node;
  };

  Dataflow flow{.nodes = {}, .tensors = {}, .together = together};
  for (int node = 0; node < count; ++node) flow.add({.producer = node, .transfer = transfer[node]});
  for (int node = 0; node < count; ++node)
    flow.nodes.push_back({cost[node], {flow.add({.bytes = memory[node], .is_weight = true})}});
  for (const auto& [from, to] : edges) flow.nodes[checked(to)].inputs.push_back(checked(from));
  for (const std::vector<int>& set : together) std::ranges::for_each(set, checked);
  return balance(flow, {std::vector<double>(stages, 1), max_memory, true}, Effort::Thorough);
}

}  // namespace

void bind_balance(nb::module_& module) { module.def("balance", balance_nodes, nb::call_guard<GilRelease>()); }

}  // namespace skewline::python
