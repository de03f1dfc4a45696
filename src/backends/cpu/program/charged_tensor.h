#pragma once

#include "device/memory_budget.h"
#include "ir/tensor_storage.h"

namespace skewline::cpu {

/// The budget, which may be null, is charged for as long as the elements live. They are unset.
inline Tensor charged_tensor(DType dtype, const Sizes& sizes, const std::shared_ptr<MemoryBudget>& budget) {
  if (!budget) return {dtype, sizes};
  auto charge = std::make_shared<MemoryBudget::Charge>(budget, byte_count(dtype, element_count(sizes)));
  Tensor tensor(dtype, sizes);
  TensorStorage::attach(tensor, std::move(charge));
  return tensor;
}

}  // namespace skewline::cpu
