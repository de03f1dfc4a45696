#pragma once

#include <optional>
#include <string>

#include "backends/cpu/vector/integer/codes.h"
#include "ir/attributes.h"

namespace skewline::cpu {

/// What the codes of one operand stand for. The scale is positive, and neither tiny nor huge.
struct Grid {
  float scale = 1;
  CodeRange range{};

  bool operator==(const Grid&) const = default;

  /// Reads the attributes whose names start with `prefix`, if there are any.
  static std::optional<Grid> read(const Attributes& attributes, const std::string& prefix);
  Attributes added_to(Attributes attributes, const std::string& prefix) const;

  /// The grid that also clamps the real numbers to these bounds.
  Grid clamped(const std::array<float, 2>& bounds) const;

  /// That of DynamicQuantizeLinear, for numbers in a range that includes 0. Its scale may be any.
  static Grid spanning(const std::array<float, 2>& bounds);
};

/// What the attributes of a kQuantizedAdd say, with its operands swapped if `first_slot` is 1.
CodeSum code_sum(const Attributes& attributes, size_t first_slot);

}  // namespace skewline::cpu
