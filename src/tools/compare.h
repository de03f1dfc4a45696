#pragma once

#include "ir/module.h"
#include "skewline/optimize.h"

namespace skewline {

/// The source itself, or for a folder the one .conn.json file in it.
ModelSource model_or_parts(ModelSource source);

/// Throws an OptionError unless it is absent, or finite and not negative.
void check_tolerance(std::optional<double> tolerance);

/// `verify`, for models that are loaded.
std::optional<Difference> compare_models(const Module& original, const Module& other,
                                         const std::optional<Feed>& feed, std::optional<double> share);

}  // namespace skewline
