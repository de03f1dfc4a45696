#include "formats/onnx/onnx_weights.h"

#include <cstring>

#include "base/text.h"
#include "formats/model_sources.h"
#include "formats/onnx/onnx_proto.h"
#include "formats/onnx/onnx_scan.h"
#include "ir/tensor_storage.h"

namespace skewline {

WeightSource::WeightSource(const std::filesystem::path& model)
    : file_(std::make_shared<MappedFile>(model)), path_(model) {}

WeightSource::WeightSource(std::string model) : memory_(std::make_shared<std::string>(std::move(model))) {}

std::span<const std::byte> WeightSource::whole() const {
  return file_ ? file_->bytes() : std::as_bytes(std::span(*memory_));
}

EncodedModel WeightSource::model_bytes() {
  if (!compiled_ && compiled::has_magic(whole())) compiled_.emplace(whole(), file_.get());
  return {compiled_ ? compiled_->checked(compiled_->portable()) : whole(), file_.get()};
}

Tensor WeightSource::tensor_at(DType dtype, Sizes shape, size_t offset) const {
  if (file_) return TensorStorage::in_file(dtype, std::move(shape), file_, offset);
  return Tensor::view(dtype, std::move(shape), memory_->data() + offset, memory_);
}

Tensor WeightSource::read(const onnx::TensorProto& proto) try {
  const bool is_external = proto.data_location() == onnx::TensorProto::EXTERNAL;
  if (!is_external && !proto.has_raw_data()) return tensor_from(proto);
  const DType dtype = dtype_from_onnx(proto.data_type());
  if (dtype == DType::String) fail("strings cannot be raw or external data");
  Sizes shape(proto.dims().begin(), proto.dims().end());
  const size_t size = byte_count(dtype, element_count(shape));
  if (is_external) return read_external(proto, dtype, std::move(shape), size);

  RawExtent extent{};
  std::memcpy(&extent, proto.raw_data().data(), sizeof extent);
  if (extent.size != size) fail("it has {} bytes, but its shape needs {}", extent.size, size);
  return tensor_at(dtype, std::move(shape), (compiled_ ? compiled_->portable().offset : 0) + extent.offset);
} catch (const Error& error) {
  fail("tensor '{}': {}", proto.name(), error.what());
}

Tensor WeightSource::read_external(const onnx::TensorProto& proto, DType dtype, Sizes shape, size_t size) {
  std::string location;
  int64_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_integer(entry.value(), "its offset");
    if (entry.key() == "length" && std::cmp_not_equal(parse_integer(entry.value(), "its length"), size)) {
      fail("it has {} bytes, but its shape needs {}", entry.value(), size);
    }
  }
  if (compiled_) {
    compiled_->checked({static_cast<uint64_t>(offset), size});
    return tensor_at(dtype, std::move(shape), offset);
  }
  std::shared_ptr<const MappedFile> file = open_external(location);
  const size_t available = file->bytes().size();
  if (offset < 0 || std::cmp_greater(offset, available) || size > available - offset) {
    fail("it needs {} bytes at offset {} of '{}', which has only {}", size, offset, location, available);
  }
  return TensorStorage::in_file(dtype, std::move(shape), std::move(file), offset);
}

std::shared_ptr<const MappedFile> WeightSource::open_external(const std::string& location) {
  if (!file_) fail("its data is in '{}', so the model must be given by its path", location);
  std::shared_ptr<const MappedFile>& file =
      external_files_[std::filesystem::path(location).lexically_normal()];
  if (!file) {
    require_beside(path_, location);
    file = std::make_shared<MappedFile>(path_.parent_path() / location);
  }
  return file;
}

}  // namespace skewline
