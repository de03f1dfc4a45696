#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/mapped_file.h"
#include "formats/compiled/container.h"
#include "formats/onnx/onnx_scan.h"
#include "skewline/tensor.h"

namespace onnx {
class TensorProto;
}

namespace skewline {

/// Finds the elements of a model's tensors, in the model's own bytes or in the files beside it. Of a compiled
/// model, it gives the portable graph.
class WeightSource {
 public:
  explicit WeightSource(const std::filesystem::path& model);
  explicit WeightSource(std::string model);

  EncodedModel model_bytes();
  bool used_external_data() const { return !external_files_.empty(); }

  /// For a tensor that went through `strip_raw_data`.
  Tensor read(const onnx::TensorProto& proto);

 private:
  std::span<const std::byte> whole() const;
  Tensor tensor_at(DType dtype, Sizes shape, size_t offset) const;
  Tensor read_external(const onnx::TensorProto& proto, DType dtype, Sizes shape, size_t size);
  std::shared_ptr<const MappedFile> open_external(const std::string& location);

  std::shared_ptr<const MappedFile> file_;
  std::shared_ptr<const std::string> memory_;
  std::optional<compiled::Container> compiled_;
  std::filesystem::path path_;
  std::map<std::string, std::shared_ptr<const MappedFile>> external_files_;
};

}  // namespace skewline
