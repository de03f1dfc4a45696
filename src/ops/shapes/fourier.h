#pragma once

#include <optional>
#include <vector>

#include "ops/op_info.h"

namespace skewline {

/// The axis that a DFT transforms, if that and the rank are known.
std::optional<int64_t> dft_axis(const OpView& dft);

/// The number of points of each transform of a DFT or an STFT. A DFT's axis must be known.
Dim transform_length(const OpView& op);

std::vector<OpInfo> fourier_ops();

}  // namespace skewline
