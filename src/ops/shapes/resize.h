#pragma once

#include <vector>

#include "ops/op_info.h"

namespace skewline {

/// What a Resize or an Upsample does to one axis.
struct ResizeAxis {
  Dim output;
  /// The scale is their ratio. It stays a fraction, so that a place midway between two pixels is exact.
  double stretched = 1;
  double original = 1;
  /// The index of the axis in the lists of scales, sizes and regions, or -1 if it is not listed.
  int64_t listed_at = -1;
};

/// The rank of the data must be known. The scales are right only where all sizes are constant.
std::vector<ResizeAxis> resize_axes(const OpView& op);

std::vector<OpInfo> resize_ops();

}  // namespace skewline
