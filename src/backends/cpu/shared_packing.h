#pragma once

#include <memory>
#include <string>

#include "base/function_ref.h"
#include "skewline/tensor.h"

namespace skewline::cpu {

std::shared_ptr<const void> find_or_pack(const Tensor& weights, const std::string& form,
                                         FunctionRef<std::shared_ptr<const void>()> pack);

/// What `pack` makes of the weights, or what it made before if a kernel still holds that. So replicas, new
/// cuts and tied layers cost no second copy. `form` tells apart all the ways to pack the same elements.
template <class T, class Pack>
std::shared_ptr<const T> shared_packing(const Tensor& weights, const std::string& form, Pack pack) {
  return std::static_pointer_cast<const T>(
      find_or_pack(weights, form, [&]() -> std::shared_ptr<const void> { return pack(); }));
}

}  // namespace skewline::cpu
