#pragma once

#include <string_view>
#include <vector>

#include "rewrite/rule.h"

// Operators that have no kernel are spelled in others, and lowering repeats until only kernels are left.
namespace skewline::cpu {

struct Lowering {
  const char* name;
  /// With none, it is tried on every operator.
  std::vector<std::string_view> types;
  /// Promises that all the nodes which `rewrite` makes can be run or lowered in turn.
  bool (*accepts)(const Node&);
  Replacement (*rewrite)(Node&, Builder&);
  /// That of the `types`.
  std::string_view domain{};

  bool applies_to(const Node& node) const;
};

Rule rule_of(const Lowering& lowering);

/// Marks an Attention whose mask only penalizes keys, so that every query sees some.
inline constexpr const char* kHasFiniteMask = "skewline.has_finite_mask";

/// Whether all operands have the type of the first.
bool has_one_type(const Node& node);

Value* cast(Value* x, DType dtype, Builder& b);

/// The product of the sizes of the axes from `first` to before `end`, as a list of one. The rank must be
/// known.
Value* size_of(Value* x, int64_t first, int64_t end, Builder& b);
inline Value* size_of(Value* x, int64_t axis, Builder& b) { return size_of(x, axis, axis + 1, b); }

/// The integers from 0 to before `end`, which is a list of one.
Value* count_up_to(Value* end, Builder& b);

/// Gives `x` the sizes in these lists. None is inferred or copied, so an empty tensor is no special case.
Value* reshaped(Value* x, const std::vector<Value*>& sizes, Builder& b);

}  // namespace skewline::cpu
