#pragma once

#include <string>
#include <vector>

namespace skewline {

/// A model of any format, as far as placing its nodes goes. Nodes and tensors are called by their indices.
struct Dataflow {
  static constexpr int kNone = -1;

  struct Tensor {
    /// kNone for an input of the model, and for a weight.
    int producer = kNone;
    double bytes = 0;
    /// What it adds to the time of the stage that it leaves, and of each that it enters.
    double transfer = 0;
    /// Every group that reads it holds a copy.
    bool is_weight = false;
    bool is_output = false;
    std::string name{};
    /// Whether its bytes rest on a size that is not known.
    bool is_guess = false;
  };

  struct Node {
    /// Its time.
    double cost = 0;
    std::vector<int> inputs{};
    /// Those of its inputs that must come from an earlier group.
    std::vector<int> early_inputs{};
    double flops = 0;
    std::string name{};
    std::string op{};
    /// The same for its flops.
    bool is_guess = false;
  };

  std::vector<Node> nodes;
  std::vector<Tensor> tensors;
  /// Sets of nodes that may not be parted.
  std::vector<std::vector<int>> together;

  int add(Tensor tensor) {
    tensors.push_back(std::move(tensor));
    return static_cast<int>(tensors.size()) - 1;
  }

  /// Those of `members` alone, numbered by their places there. What they read from other nodes is an input.
  Dataflow subset(const std::vector<int>& members) const;
  /// Each weight counts once.
  double weight_bytes(const std::vector<int>& members) const;
  /// "Conv node 'stem'", for messages.
  std::string describe(int node) const;
};

/// The smallest sets of nodes that can be placed apart: what must stay together, with all that lies between.
struct Units {
  explicit Units(const Dataflow& flow);

  int size() const { return static_cast<int>(members.size()); }

  /// By node. Units are numbered in an order that can be run, which is the nodes' own if that is one.
  std::vector<int> unit_of;
  std::vector<std::vector<int>> members;
  std::vector<std::vector<int>> predecessors;
  std::vector<std::vector<int>> successors;
};

}  // namespace skewline
