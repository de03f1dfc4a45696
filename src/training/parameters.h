#pragma once

#include "compiler/training/both_passes.h"
#include "device/thread_pool.h"
#include "formats/checkpoint.h"
#include "training/optimizer.h"
#include "training/process_group.h"

namespace skewline::train {

/// The weights and running statistics of this process's stages, with their gradients and moments.
class Parameters {
 public:
  /// They start from the checkpoint where it has them, and otherwise from the model.
  Parameters(const ForwardPass& forward, const BothPasses& both, ProcessGroup& group, int moments,
             const Checkpoint& start);

  /// What the graph's inputs are given. Empty for those of other ranks, and for all that come with a batch.
  const std::vector<Tensor>& inputs() const { return inputs_; }

  /// Sums the gradients of tied weights and of replicas, and returns the norm of them all.
  double finish_gradients();
  /// Takes the step, and keeps the new statistics.
  void update(const cpu::UpdateFactors& factors);
  /// Forgets the gradients and the new statistics of a step that failed.
  void discard();

  /// On rank 0, with the tensors themselves and not copies.
  std::vector<Checkpoint::Entry> gather(bool with_moments);

 private:
  struct Parameter {
    std::string name;
    /// The ranks that have it.
    std::vector<int> holders{};
    Tensor value{};
    /// One for each stage here that reads a weight; the first gets the total.
    std::vector<Tensor> sums{};
    std::vector<Tensor> moments{};
    /// For a statistic, what it was before this step.
    Tensor before{};
  };
  /// Some elements of one weight. They do not depend on the number of threads, so neither does the norm.
  struct Run {
    size_t parameter;
    int64_t first;
    int64_t count;
  };

  void for_each_run(FunctionRef<void(size_t index, const Run& run)> visit);

  ProcessGroup& group_;
  int moment_count_;
  size_t weight_count_;
  std::vector<Parameter> parameters_;
  std::vector<Tensor> inputs_;
  std::vector<Run> runs_;
  /// All the threads of this process, which are idle once the pipeline has drained.
  ThreadPool pool_;
};

}  // namespace skewline::train
