#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "skewline/session.h"

namespace skewline {

struct GradOptions {
  /// The output whose sum is differentiated.
  std::string loss;
  /// Globs that choose the weights. None chooses all.
  std::vector<std::string> wrt{};
};

/// Writes the model with one more output, WEIGHT_grad, for each weight, in standard ONNX. The file is written
/// whole or not at all, and may be the model's own.
void grad(ModelSource model, const std::filesystem::path& output, const GradOptions& options);

/// The same, for a result of less than 2 GiB.
ModelBytes grad(ModelSource model, const GradOptions& options);

}  // namespace skewline
