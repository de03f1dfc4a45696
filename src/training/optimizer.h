#pragma once

#include "backends/cpu/vector/update.h"
#include "skewline/trainer.h"

namespace skewline::train {

/// The arithmetic of a step that is the same for all weights. It follows PyTorch's definitions.
class Optimizer {
 public:
  /// Throws an OptionError on an option that is not known or out of range.
  explicit Optimizer(const TrainOptions& options);

  std::string name() const { return is_adamw_ ? "adamw" : "sgd"; }
  int moments() const { return is_adamw_ ? 2 : options_.momentum > 0 ? 1 : 0; }

  /// For the step that follows `done` others, of `total`.
  double rate(int64_t done, int64_t total) const;
  cpu::UpdateFactors factors(int64_t done, double rate, double gradient_norm) const;

 private:
  TrainOptions options_;
  bool is_adamw_;
  std::string schedule_;
};

/// The word in lower case. Throws an OptionError about `what` unless it is one of the `choices`.
std::string one_of(const std::vector<std::string>& choices, const std::string& word, std::string_view what);

}  // namespace skewline::train
