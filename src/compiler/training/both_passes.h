#pragma once

#include "autodiff/turns.h"
#include "backends/weight_store.h"
#include "compiler/training/forward_pass.h"

namespace skewline::train {

enum class Recomputation : uint8_t { None, Stage, Layer, ToFit };

struct TrainingLimits {
  /// One for each stage.
  std::vector<double> speeds;
  int64_t micro_batches = 1;
  Recomputation recomputation = Recomputation::None;
  double max_memory = 0;
  /// How many tensors of its size the optimizer keeps for each weight.
  int moments = 0;
  Pipeline pipeline = Pipeline::OneForwardOneBackward;
};

/// The forward and backward passes of one micro-batch, lowered and divided into turns. It has the inputs and
/// outputs of the forward pass, and more.
struct BothPasses {
  /// One stage's use of one parameter. A weight that two stages read has a sum of gradients on each.
  struct Holding {
    size_t parameter;
    int stage;
    size_t input;
    /// What each micro-batch changes: the sum of a weight's gradients, or a statistic itself.
    size_t state_input = 0;
    size_t state_output = 0;
  };

  std::shared_ptr<Module> module;
  Passes passes{};
  std::vector<Holding> holdings{};
  std::vector<std::vector<Node*>> turns{};
  /// By stage, estimated: for parameters with their gradients and moments, and for activations.
  std::vector<double> parameter_bytes{};
  std::vector<double> activation_bytes{};
  /// What is recomputed, for people to read.
  std::string recomputed = "nothing";
  /// A micro-batch gives back the first so many outputs.
  size_t results = ForwardPass::kFirstStatistic;
  /// Where the frozen weights are packed.
  WeightStore weights{};
};

/// What the fullest stage holds with micro-batches of these sizes.
double memory_for(const BothPasses& both, const TrainingLimits& limits, const NamedSizes& sizes);

/// `sizes` are those of a typical micro-batch.
BothPasses compile_both_passes(const ForwardPass& forward, const TrainingLimits& limits,
                               const NamedSizes& sizes);

/// For validation: one turn, with no backward pass.
BothPasses compile_forward_pass(const ForwardPass& forward);

}  // namespace skewline::train
