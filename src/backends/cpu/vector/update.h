#pragma once

#include <cstddef>

// The loops of the optimizers. Each leaves the gradients at zero, ready for the next sum.
namespace skewline::cpu {

/// A run of one weight's elements.
struct UpdateRun {
  float* weights;
  float* gradients;
  /// Null for plain SGD.
  float* first_moments;
  /// Null unless it is AdamW.
  float* second_moments;
  size_t count;
};

struct UpdateFactors {
  float rate;
  float gradient_scale;
  float weight_decay;
  /// The momentum of SGD.
  double first_decay;
  double second_decay = 0;
  float epsilon = 0;
  /// What AdamW divides the moments by, since they start at zero.
  double first_correction = 1;
  double second_correction = 1;
};

void update_weights(const UpdateRun& run, const UpdateFactors& factors);

double sum_of_squares(const float* elements, size_t count);

}  // namespace skewline::cpu
