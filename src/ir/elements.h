#pragma once

#include <optional>
#include <vector>

#include "skewline/tensor.h"

// Reading and making small tensors without a switch on their type.
namespace skewline {

/// The elements of an integer or boolean tensor.
std::vector<int64_t> integers_of(const Tensor& tensor);

/// The elements of a boolean, integer or floating-point tensor; nothing for other types.
std::optional<std::vector<double>> numbers_of(const Tensor& tensor);

/// The only element, if there is exactly one and it is a number.
std::optional<double> single_number(const Tensor& tensor);

/// An integer or boolean tensor.
Tensor integer_tensor(DType dtype, Sizes shape, const std::vector<int64_t>& elements);

inline Tensor int64_list(const std::vector<int64_t>& elements) {
  return Tensor::of<int64_t>({std::ssize(elements)}, elements);
}

/// Same type, shape and bits: 0 and -0 differ, and a NaN equals itself.
bool identical(const Tensor& a, const Tensor& b);

/// Equal for identical tensors. Reads only a sample of a large one.
size_t fingerprint(const Tensor& tensor);

}  // namespace skewline
