#pragma once

#include "ir/module.h"
#include "skewline/optimize.h"

namespace skewline {

/// `verify`, for models that are loaded.
std::optional<Difference> compare_models(const Module& a, const Module& b, const std::optional<Feed>& feed);

}  // namespace skewline
