#pragma once

#include "ir/module.h"
#include "skewline/optimize.h"

namespace skewline {

/// Throws an OptionError unless it is absent, or finite and not negative.
void check_tolerance(std::optional<double> tolerance);

/// `verify`, for models that are loaded.
std::optional<Difference> compare_models(const Module& original, const Module& other,
                                         const std::optional<Feed>& feed, std::optional<double> share);

}  // namespace skewline
