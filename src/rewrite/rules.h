#pragma once

#include "rewrite/rule.h"

namespace skewline {

/// Every rule that keeps a model in standard ONNX of its own opset, the fast-math ones included.
RuleSet all_simplifications();

/// Those that keep NaN, infinity and signed zeros where they are.
RuleSet exact_simplifications();

/// The same, but attention that is spelled out stays so.
RuleSet exact_simplifications_of_primitives();

// The families, each in the file of its name under rules/.
RuleSet folding_rules();
RuleSet shape_rules();
RuleSet duplicate_rules();
RuleSet view_rules();
RuleSet idle_rules();
RuleSet cast_rules();
RuleSet slice_rules();
RuleSet attention_rules();
RuleSet transpose_rules();
RuleSet linear_rules();
RuleSet activation_rules();
RuleSet normalization_rules();

/// The other way: operators as the primitives that they equal, for devices that lack them.
RuleSet decomposition_rules();

/// Also sinks Transposes that are shared, in the hope that their copies cancel. For layout changes.
RuleSet eager_transpose_rules();

/// One view of `x` that has the shape of `wanted` for every size that the symbols may take, or null.
Value* view_as(Value* x, const Type& wanted, Builder& builder);

}  // namespace skewline
