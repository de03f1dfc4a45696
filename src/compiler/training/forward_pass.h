#pragma once

#include <optional>

#include "autodiff/adapters.h"
#include "autodiff/weights.h"
#include "compiler/signature.h"
#include "skewline/trainer.h"

namespace skewline::train {

enum class Loss : uint8_t { CrossEntropy, SquaredError, OfModel };

enum class Purpose : uint8_t { Training, Validation };

/// A model with its loss, simplified, before anything is known of sizes or stages.
struct ForwardPass {
  static constexpr size_t kLossOutput = 0;
  /// The shape that the target must have.
  static constexpr size_t kShapeOutput = 1;
  /// The new value of each running statistic follows.
  static constexpr size_t kFirstStatistic = 2;
  /// In validation, the number of labels that are predicted right stands there instead.
  static constexpr size_t kRightOutput = 2;

  Module module;
  Loss loss = Loss::OfModel;
  /// How many there are for cross-entropy, if the model fixes that.
  std::optional<int64_t> classes{};
  /// Of a batch. The target is last.
  std::optional<Signature> signature{};
  /// Which input of the graph each of those is.
  std::vector<size_t> fed_inputs{};
  /// The weights that the loss depends on, and then the running statistics.
  std::vector<Weight> parameters{};
  size_t weight_count = 0;
  /// Scalars: what dropout draws from, and what the loss of a micro-batch is multiplied by.
  size_t key_input = 0;
  size_t share_input = 0;
};

/// Throws an OptionError on a rank or an alpha that is out of range.
AdapterChoice adapter_choice(const TrainOptions& options);

/// `model` has its facts, and for adapters no functions.
ForwardPass prepare_forward_pass(const Module& model, const TrainOptions& options,
                                 Purpose purpose = Purpose::Training);

}  // namespace skewline::train
