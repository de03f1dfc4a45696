#include "partition/dataflow/partition.h"

#include <algorithm>
#include <map>
#include <utility>

#include "partition/dataflow/grouping.h"

namespace skewline {

Partition::Partition(const Dataflow& flow, int default_key)
    : flow_(&flow),
      default_key_(default_key),
      keys_(flow.nodes.size(), default_key),
      group_of_(flow.nodes.size()),
      group_count_(flow.nodes.empty() ? 0 : 1) {}

std::vector<std::vector<int>> Partition::nodes_by_group() const {
  std::vector<std::vector<int>> nodes(group_count_);
  for (int node = 0; node < std::ssize(group_of_); ++node) nodes[group_of_[node]].push_back(node);
  return nodes;
}

std::vector<Partition::Group> Partition::groups() const {
  std::vector<Group> groups;
  std::vector<int> last_taker(flow_->tensors.size(), Dataflow::kNone);
  for (std::vector<int>& nodes : nodes_by_group()) {
    const int index = static_cast<int>(groups.size());
    Group& group = groups.emplace_back(keys_[nodes.front()], std::move(nodes));
    for (const int node : group.nodes) {
      for (const int input : flow_->nodes[node].inputs) {
        const Dataflow::Tensor& tensor = flow_->tensors[input];
        if (tensor.is_weight || (tensor.producer != Dataflow::kNone && group_of_[tensor.producer] == index))
          continue;
        if (std::exchange(last_taker[input], index) != index) group.inputs.push_back(input);
      }
    }
  }
  for (int index = 0; index < std::ssize(flow_->tensors); ++index) {
    const Dataflow::Tensor& tensor = flow_->tensors[index];
    if (tensor.producer != Dataflow::kNone && (tensor.is_output || last_taker[index] != Dataflow::kNone))
      groups[group_of_[tensor.producer]].outputs.push_back(index);
  }
  return groups;
}

void Partition::divide(Divide divide) {
  const std::vector<std::vector<int>> before = nodes_by_group();
  group_count_ = 0;
  for (const std::vector<int>& nodes : before) {
    const std::vector<int> pieces =
        before.size() == 1 ? divide(*flow_, nodes) : divide(flow_->subset(nodes), nodes);
    std::map<int, int> numbers;
    for (const int piece : pieces) numbers.emplace(piece, 0);
    for (auto& [piece, number] : numbers) number = group_count_++;
    for (size_t index = 0; index < nodes.size(); ++index) group_of_[nodes[index]] = numbers[pieces[index]];
  }
}

void Partition::merge_by_key() {
  divide([&](const Dataflow& own, const std::vector<int>& nodes) {
    std::vector<int> keys;
    for (const int node : nodes) keys.push_back(keys_[node]);
    return group_by_key(own, keys);
  });
}

}  // namespace skewline
