#include "tools/costs/kernel_shares.h"

#include <algorithm>

#include "measure/trial.h"
#include "partition/constant_nodes.h"

namespace skewline {

std::vector<double> shares_of(const std::vector<KernelTime>& kernels, const std::vector<Node*>& nodes,
                              const std::vector<double>& estimates) {
  std::unordered_map<int32_t, std::vector<size_t>> by_origin;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (!nodes[index]->origins.empty()) by_origin[nodes[index]->origins.front()].push_back(index);
  }
  std::vector<double> seconds(nodes.size());
  double unshared = 0;
  for (const KernelTime& kernel : kernels) {
    std::vector<size_t> members;
    for (const int32_t origin : kernel.origins)
      std::ranges::copy(by_origin[origin], std::back_inserter(members));
    double total = 0;
    for (const size_t member : members) total += estimates[member];
    unshared += kernel.seconds;
    for (const size_t member : members) seconds[member] += unshared * estimates[member] / total;
    if (!members.empty()) unshared = 0;
  }
  return seconds;
}

MeasuredCosts attribute_costs(const Module& module, const NamedSizes& sizes,
                              const std::vector<KernelTime>& kernels) {
  const CostModel costs = costs_of_request(module, Form::Checked, sizes, nullptr);
  // What depends only on weights is done before any request.
  const std::vector<Node*> nodes = ConstantNodes(module).others;
  std::vector<double> estimates;
  estimates.reserve(nodes.size());
  for (const Node* node : nodes) estimates.push_back(costs.of(*node).seconds());
  const std::vector<double> shares = shares_of(kernels, nodes, estimates);
  MeasuredCosts measured{sizes, {}};
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (nodes[index]->output_count() > 0) measured.seconds[nodes[index]->output()->name] = shares[index];
  }
  return measured;
}

}  // namespace skewline
