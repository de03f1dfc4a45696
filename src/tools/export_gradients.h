#pragma once

#include <string>
#include <vector>

#include "ir/module.h"
#include "skewline/session.h"

namespace skewline {

/// The model with one more output, WEIGHT_grad, for each weight that `globs` choose: the gradient of the sum
/// of the output `loss`.
Module with_gradients(ModelSource source, const std::string& loss, const std::vector<std::string>& globs);

}  // namespace skewline
