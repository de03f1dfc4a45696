#pragma once

#include <map>

#include "autodiff/gradient_rule.h"
#include "ir/module.h"

namespace skewline::train {

/// Scatters that add came with it.
inline constexpr int kLeastOpset = 16;

/// Reverse-mode differentiation, as nodes that are added to a graph of one module. Each new node has the
/// placement of the one whose gradient it computes.
class Differentiator {
 public:
  /// The module has its facts, and has been through `specialize_calls` if it has functions.
  explicit Differentiator(Module& module) : module_(module) {}

  /// The tape comes with the chosen inputs, or outer values, as active. Marks all that depends on them, and
  /// spells out the composite operators among that.
  void find_active(Graph& graph, Tape& tape) const;

  /// Follows that, once the tape has the gradients of some results as sums. A chosen input may have a sum to
  /// start from, and only theirs are left. Returns the new nodes, in order. Throws a ModelError that names
  /// any node on the way that has no rule.
  std::vector<Node*> differentiate(Graph& graph, Tape& tape);

 private:
  /// A function as two, of which the first also returns what the second needs.
  struct Halves {
    Operator forward;
    Operator backward;
    size_t forward_outputs = 0;
    /// Where each input of `backward` is among a call's inputs, then its outputs, then their gradients.
    std::vector<size_t> arguments{};
    /// The input that each result of `backward` is the gradient of.
    std::vector<size_t> slots{};
  };

  void apply_rule(Backward& g, const Tape& tape);
  void pass_through_call(Backward& g, const Function& callee, const Tape& tape);
  Halves halve(const Node& call, Function function, const std::vector<bool>& is_live);

  Module& module_;
  /// By body, and by which of the inputs and then the outputs have gradients.
  std::map<std::pair<const Graph*, std::vector<bool>>, Halves> halves_;
};

}  // namespace skewline::train
