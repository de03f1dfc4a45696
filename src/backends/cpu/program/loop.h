#pragma once

#include "backends/cpu/program/subprogram.h"

namespace skewline::cpu {

/// A Loop or a Scan, whose body is a subprogram.
class Loop {
 public:
  /// Whether its attributes and the types at its body's border suit. The nodes of the body must suit too.
  static bool accepts(const Node& node);

  Loop(const Node& node, const WeightStore& store, ThreadPool& pool);

  const std::vector<const Value*>& captures() const { return body_.captures(); }

  /// Takes the inputs of the node, and then the captures.
  std::vector<Tensor> run(std::span<const Tensor> inputs, SpecializationCache& cache);

 private:
  std::vector<Tensor> repeat(std::span<const Tensor> inputs, std::span<const Tensor> captured,
                             SpecializationCache& cache);
  std::vector<Tensor> scan(std::span<const Tensor> inputs, std::span<const Tensor> captured,
                           SpecializationCache& cache);

  const Node& node_;
  const Graph& graph_;
  Subprogram body_;
};

}  // namespace skewline::cpu
