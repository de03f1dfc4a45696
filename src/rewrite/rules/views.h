#pragma once

#include "rewrite/builder.h"

// Views that need no list of sizes. Each returns null if it cannot give `x`, whose rank is known, that shape.
namespace skewline {

/// By a Squeeze or an Unsqueeze.
Value* change_unit_axes(Value* x, const Shape& shape, Builder& b);
Value* flatten_to(Value* x, const Shape& shape, Builder& b);

}  // namespace skewline
