#pragma once

#include <memory>

#include "backends/cpu/program/specialization_cache.h"

namespace skewline::cpu {

class Loop;

/// A graph as a sequence of regions: that of a whole part, or the body of a loop. Only what passes from one
/// region to another has memory of its own. So the arena is empty between them, and all use the same one.
class Subprogram {
 public:
  /// Packs the weights that the store lacks. The graph must outlive this.
  Subprogram(const Graph& graph, const WeightStore& store, ThreadPool& pool);
  Subprogram(const Subprogram&) = delete;
  Subprogram& operator=(const Subprogram&) = delete;
  ~Subprogram();

  /// The outer values that the graph reads, other than constants.
  const std::vector<const Value*>& captures() const { return captures_; }

  /// Takes the inputs of the graph, and then the captures.
  std::vector<Tensor> run(std::vector<Tensor> inputs, SpecializationCache& cache);

 private:
  struct Step;

  int number(const Value* value);
  void add_step(const Region& region, Routines& routines, const WeightStore& store, ThreadPool& pool);
  void find_last_uses();
  std::vector<Tensor> run_dynamic(Step& step, SpecializationCache& cache);

  const Graph& graph_;
  std::unordered_map<const Value*, int> numbers_;
  std::vector<const Value*> captures_;
  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::vector<bool> takes_outputs_;
  /// By number: the constants, and during a run the values that are still needed.
  std::vector<Tensor> tensors_;
  std::vector<int> variables_;
  /// Those of the step that is running.
  std::vector<Tensor> arguments_;
};

}  // namespace skewline::cpu
