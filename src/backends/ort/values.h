#pragma once

#include "backends/ort/library.h"
#include "skewline/tensor.h"

namespace skewline::ort {

/// Numbers are not copied, so `datum` must outlive the result.
Ort::Value to_ort(const Datum& datum);

Datum from_ort(Ort::Value value);

}  // namespace skewline::ort
