#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "skewline/tensor.h"

namespace skewline {

/// Where the layout allows, the result is a view of `bytes`, which `owner` keeps alive.
Tensor decode_npy(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

struct EncodedNpy {
  std::string header;
  Tensor elements;
};
EncodedNpy encode_npy(const Tensor& tensor);

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// Reads a .npz file, or a .npy file as one array with an empty name. The content decides which it is.
NamedTensors read_arrays(const std::filesystem::path& path);

/// Atomic. Writes a .npy file if the name ends so, and otherwise a .npz file.
void write_arrays(const NamedTensors& arrays, const std::filesystem::path& path);

}  // namespace skewline
