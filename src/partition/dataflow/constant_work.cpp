#include "partition/dataflow/constant_work.h"

#include <algorithm>
#include <unordered_set>

namespace skewline {

ConstantWork::ConstantWork(Dataflow whole, const std::vector<bool>& is_repeatable)
    : whole_(std::move(whole)), places_(whole_.nodes.size()) {
  const auto is_fixed = [&](int tensor) {
    return whole_.tensors[tensor].is_weight || contains(whole_.tensors[tensor].producer);
  };
  for (int node = 0; node < std::ssize(whole_.nodes); ++node) {
    const bool is_constant = is_repeatable[node] && std::ranges::all_of(whole_.nodes[node].inputs, is_fixed);
    places_[node] = is_constant ? Dataflow::kNone : static_cast<int>(others_.size());
    if (!is_constant) others_.push_back(node);
  }
}

std::vector<int> ConstantWork::behind(std::vector<int> tensors) const {
  std::vector<int> needed;
  std::unordered_set<int> seen;
  while (!tensors.empty()) {
    const int producer = whole_.tensors[tensors.back()].producer;
    tensors.pop_back();
    if (!contains(producer) || !seen.insert(producer).second) continue;
    needed.push_back(producer);
    std::ranges::copy(whole_.nodes[producer].inputs, std::back_inserter(tensors));
  }
  std::ranges::sort(needed);
  return needed;
}

Dataflow ConstantWork::remainder() const {
  Dataflow rest;
  for (const Dataflow::Tensor& tensor : whole_.tensors) {
    Dataflow::Tensor& copy = rest.tensors.emplace_back(tensor);
    if (contains(tensor.producer))
      copy = {.is_weight = true, .name = tensor.name};
    else if (tensor.producer != Dataflow::kNone)
      copy.producer = places_[tensor.producer];
  }
  for (const int node : others_) {
    std::vector<int>& inputs = rest.nodes.emplace_back(whole_.nodes[node]).inputs;
    for (const int holder : behind(inputs))
      std::ranges::copy(whole_.nodes[holder].inputs, std::back_inserter(inputs));
  }
  for (const std::vector<int>& set : whole_.together) {
    std::vector<int> places;
    for (const int node : set) {
      if (!contains(node)) places.push_back(places_[node]);
    }
    if (places.size() > 1) rest.together.push_back(std::move(places));
  }
  return rest;
}

PartContents ConstantWork::contents_of(const Partition::Group& group, bool is_last,
                                       const Interface& model) const {
  PartContents part;
  auto& [inputs, outputs] = part.interface;
  const auto is_placed = [&](int tensor) {
    const int producer = whole_.tensors[tensor].producer;
    return producer != Dataflow::kNone && !contains(producer);
  };
  const std::unordered_set<int> made(group.outputs.begin(), group.outputs.end());
  std::unordered_set<int> given;
  for (const int tensor : model.outputs) {
    if ((is_placed(tensor) ? made.contains(tensor) : is_last) && given.insert(tensor).second)
      outputs.push_back(tensor);
  }
  std::ranges::copy_if(group.outputs, std::back_inserter(outputs),
                       [&](int tensor) { return !given.contains(tensor); });

  std::vector<int> needed = outputs;
  for (const int place : group.nodes)
    std::ranges::copy(whole_.nodes[others_[place]].inputs, std::back_inserter(needed));
  std::unordered_set<int> read(needed.begin(), needed.end());
  std::ranges::copy_if(model.inputs, std::back_inserter(inputs),
                       [&](int tensor) { return read.erase(tensor) > 0; });
  std::ranges::copy_if(group.inputs, std::back_inserter(inputs), is_placed);

  part.nodes = behind(std::move(needed));
  for (const int place : group.nodes) part.nodes.push_back(others_[place]);
  std::ranges::sort(part.nodes);
  return part;
}

}  // namespace skewline
