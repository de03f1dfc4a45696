#include "base/text.h"
#include "c_api/boundary.h"
#include "ir/dtype.h"
#include "ir/tensor_storage.h"

namespace skewline::c_api {
namespace {

static_assert(SKEWLINE_STRING == static_cast<int>(DType::String) &&
              SKEWLINE_BFLOAT16 == static_cast<int>(DType::BFloat16));

/// Whatever is wrong with a new tensor is wrong with the caller's arguments.
template <class Make>
SkewlineError* create_tensor(const int64_t* shape, size_t rank, SkewlineTensor** tensor, const Make& make) {
  return create(tensor, [&] {
    try {
      const std::span<const int64_t> sizes = required(shape, rank, "shape");
      const int64_t elements = element_count(sizes);
      return make(Sizes(sizes.begin(), sizes.end()), elements);
    } catch (const Error& error) {
      throw InputError(error.what());
    }
  });
}

}  // namespace

Feed feed_of(const char* const* names, SkewlineTensor* const* inputs, size_t count) {
  Feed feed;
  for (size_t index = 0; index < count; ++index) {
    const char* name = required(required(names, "names")[index], "one of the names");
    const Tensor& tensor = required(required(inputs, "inputs")[index], name)->tensor;
    // A tensor remembers its aligned copy, and the caller may have written to its memory since.
    if (!feed.emplace(name, TensorStorage::transient(tensor)).second)
      fail<InputError>("input '{}' is given twice", name);
  }
  return feed;
}

}  // namespace skewline::c_api

SkewlineError* skewline_tensor_view(SkewlineType type, const int64_t* shape, size_t rank, const void* data,
                                    size_t byte_size, SkewlineTensor** tensor) {
  using namespace skewline;
  return c_api::create_tensor(shape, rank, tensor, [&](Sizes sizes, int64_t elements) {
    if (type <= 0 || type > static_cast<int>(kLastDType) || type == SKEWLINE_STRING)
      fail("{} is not the type of a number", type);
    const auto dtype = static_cast<DType>(type);
    if (const size_t needed = byte_count(dtype, elements); needed != byte_size)
      fail("{}[{}] takes {} bytes, not {}", name_of(dtype), join(sizes), needed, byte_size);
    return Tensor::view(dtype, std::move(sizes), byte_size > 0 ? c_api::required(data, "data") : nullptr);
  });
}

SkewlineError* skewline_tensor_of_strings(const int64_t* shape, size_t rank, const char* const* strings,
                                          size_t count, SkewlineTensor** tensor) {
  using namespace skewline;
  return c_api::create_tensor(shape, rank, tensor, [&](Sizes sizes, int64_t) {
    std::vector<std::string> elements;
    for (const char* element : c_api::required(strings, count, "strings"))
      elements.emplace_back(c_api::required(element, "one of the strings"));
    return Tensor::of_strings(std::move(sizes), std::move(elements));
  });
}

void skewline_tensor_free(SkewlineTensor* tensor) { delete tensor; }

SkewlineType skewline_tensor_type(const SkewlineTensor* tensor) {
  return static_cast<SkewlineType>(tensor->tensor.dtype());
}

size_t skewline_tensor_rank(const SkewlineTensor* tensor) { return tensor->tensor.shape().size(); }
const int64_t* skewline_tensor_shape(const SkewlineTensor* tensor) { return tensor->tensor.shape().data(); }
size_t skewline_tensor_size(const SkewlineTensor* tensor) { return tensor->tensor.size(); }
size_t skewline_tensor_byte_size(const SkewlineTensor* tensor) { return tensor->tensor.byte_size(); }

const void* skewline_tensor_data(const SkewlineTensor* tensor) {
  return skewline_tensor_type(tensor) == SKEWLINE_STRING ? nullptr : tensor->tensor.bytes().data();
}

const char* skewline_tensor_string(const SkewlineTensor* tensor, size_t index, size_t* length) {
  if (skewline_tensor_type(tensor) != SKEWLINE_STRING || index >= skewline_tensor_size(tensor))
    return nullptr;
  const std::string& element = tensor->tensor.strings()[index];
  if (length) *length = element.size();
  return element.c_str();
}
