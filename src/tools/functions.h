#pragma once

#include <string_view>

#include "ir/module.h"
#include "skewline/session.h"

// What `skewline outline` and `skewline inline` do.
namespace skewline {

/// `cost` names the cost model: "value" or "traffic".
Module outlined(ModelSource source, double threshold, std::string_view cost);

Module inlined(ModelSource source);

}  // namespace skewline
