#pragma once

#include <exception>
#include <span>
#include <string>
#include <vector>

#include "skewline/tensor.h"

namespace skewline {

/// What one rank sends another: values, or the reason why there are none.
struct Parcel {
  std::vector<Datum> values{};
  std::exception_ptr failure{};
};

/// For the same release on a machine of the same byte order. A failure keeps its message, and its type if
/// that is one of ours.
std::string encode_parcel(const Parcel& parcel);
Parcel decode_parcel(std::string_view bytes);

}  // namespace skewline
