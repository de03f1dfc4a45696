#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/atomic_file.h"
#include "ir/module.h"

namespace skewline {

/// Maps the file, and leaves the weights in it. Constant nodes become constants, and nodes are sorted.
/// Throws a ModelError that names the file.
Module read_onnx(const std::filesystem::path& path);

/// The same for a model in memory, which then cannot have external data.
Module decode_onnx(std::string bytes);

/// The same for ONNX's text syntax.
Module parse_onnx_text(const std::string& source);

/// Writes the model as one file, one weight at a time. False, with nothing written, if it is too large for
/// that. onnx_draft.h has what commands use.
bool stream_onnx(const Module& module, AtomicFile& file);

/// Holds only a piece of a mapped tensor in memory at a time.
void write_elements(const Tensor& tensor, AtomicFile& file);

struct ExternalLocation {
  std::string file;
  size_t offset = 0;
};

/// Decides where an initializer goes; nothing means into the model itself.
using TensorPlacer = std::function<std::optional<ExternalLocation>(const Tensor&, const std::string& name,
                                                                   const Graph& owner)>;

std::string encode_onnx(const Module& module, const TensorPlacer& place = {});

/// "tensor(float)", "seq(tensor(int64))". Empty if the type is not known.
std::string onnx_type_name(const Type& type);

/// What a Constant node yields, or no tensor if that is not settled yet.
Tensor constant_from(const Attributes& attributes);

}  // namespace skewline
