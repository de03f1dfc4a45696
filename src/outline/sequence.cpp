#include "outline/sequence.h"

#include <algorithm>
#include <cmath>

namespace skewline {
namespace {

uint64_t mix(uint64_t hash, uint64_t more) {
  hash = (hash ^ more) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 32);
}

bool have_same_gaps(std::span<const int> a, std::span<const int> b) {
  const auto is_there = [](int tensor) { return tensor != Sequence::kNone; };
  return std::ranges::equal(a, b, {}, is_there, is_there);
}

}  // namespace

int Sequence::add_tensor(double bytes) {
  tensors_.push_back({bytes});
  last_touches_.emplace_back(kNone, 0);
  return static_cast<int>(tensors_.size()) - 1;
}

void Sequence::add_node(int id, double value, std::span<const int> inputs, std::span<const int> outputs) {
  const int node = size();
  uint64_t hash = mix(mix(1, id), inputs.size());
  for (int slot = 0; slot < std::ssize(inputs); ++slot) {
    const int tensor = inputs_.emplace_back(inputs[slot]);
    Link& link = links_.emplace_back();
    hash = mix(hash, tensor == kNone ? 1 : 2);
    if (tensor == kNone) continue;
    if (const auto [toucher, port] = last_touches_[tensor]; toucher != kNone) link = {node - toucher, port};
    last_touches_[tensor] = {node, slot};
    tensors_[tensor].last_reader = std::max(tensors_[tensor].last_reader, node);
  }
  for (int index = 0; index < std::ssize(outputs); ++index) {
    const int tensor = outputs_.emplace_back(outputs[index]);
    hash = mix(hash, tensor == kNone ? 1 : 2);
    if (tensor == kNone) continue;
    tensors_[tensor].producer = node;
    last_touches_[tensor] = {node, ~index};
  }
  nodes_.back().id = id;
  nodes_.back().hash = static_cast<uint32_t>(hash);
  nodes_.push_back({0, static_cast<int>(inputs_.size()), static_cast<int>(outputs_.size())});
  value_before_.push_back(value_before_.back() + std::llround(value * kValueUnits));
}

std::span<const int> Sequence::inputs(int node) const {
  return {inputs_.data() + nodes_[node].first_input, inputs_.data() + nodes_[node + 1].first_input};
}

std::span<const int> Sequence::outputs(int node) const {
  return {outputs_.data() + nodes_[node].first_output, outputs_.data() + nodes_[node + 1].first_output};
}

uint32_t Sequence::symbol(int start, int offset) const {
  const int node = start + offset;
  uint64_t hash = nodes_[node].hash;
  // Every window that ends in a wide Concat asks for it, and its first links tell nearly all of those apart.
  constexpr int kMostLinks = 64;
  const int end = std::min(nodes_[node + 1].first_input, nodes_[node].first_input + kMostLinks);
  for (int input = nodes_[node].first_input; input < end; ++input) {
    const Link link = links_[input].within(offset);
    hash = mix(mix(hash, link.distance), link.port);
  }
  return static_cast<uint32_t>(hash);
}

bool Sequence::are_isomorphic(int first, int second, int length) const {
  for (int offset = 0; offset < length; ++offset) {
    const int a = first + offset;
    const int b = second + offset;
    if (nodes_[a].id != nodes_[b].id || !have_same_gaps(inputs(a), inputs(b)) ||
        !have_same_gaps(outputs(a), outputs(b))) {
      return false;
    }
    for (int slot = 0; slot < std::ssize(inputs(a)); ++slot) {
      if (links_[nodes_[a].first_input + slot].within(offset) !=
          links_[nodes_[b].first_input + slot].within(offset))
        return false;
    }
  }
  return true;
}

}  // namespace skewline
