#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "base/memory.h"
#include "skewline/tensor.h"

namespace skewline {

inline constexpr std::string_view kNpySuffix = ".npy";

struct NpyHeader {
  DType dtype = DType::Undefined;
  char kind = 0;
  size_t item_size = 0;
  /// The bytes that a change of byte order reverses; 1 if there is none to make.
  size_t swapped_unit = 1;
  bool fortran_order = false;
  Sizes shape;
};

/// Reads up to the first element. Throws unless all elements are within the `size` bytes that there are.
NpyHeader read_npy_header(FunctionRef<void(std::span<std::byte>)> read, size_t size);

/// Where the layout allows, the result is a view of `elements`.
Tensor decode_elements(const NpyHeader& header, std::shared_ptr<const Buffer> elements);

/// Not for strings.
std::string npy_header(DType dtype, const Sizes& shape);

struct EncodedNpy {
  std::string header;
  Tensor elements;
};

EncodedNpy encode_npy(const Tensor& tensor);

}  // namespace skewline
