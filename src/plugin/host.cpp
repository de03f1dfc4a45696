#include "plugin/host.h"

#include "base/fail.h"
#include "base/stack.h"
#include "ir/dtype.h"
#include "ir/tensor_storage.h"

namespace skewline::plugin {

void Host::check(OrtStatus* status) const {
  if (!status) return;
  const std::string message = api_->GetErrorMessage(status);
  api_->ReleaseStatus(status);
  throw Error(message);
}

OrtStatus* Host::status_of(FunctionRef<void()> work) const noexcept try {
  run_on_ample_stack(work);
  return nullptr;
} catch (const OptionError& error) {
  return api_->CreateStatus(ORT_INVALID_ARGUMENT, error.what());
} catch (const std::exception& error) {
  return api_->CreateStatus(ORT_FAIL, error.what());
}

Tensor Host::view(const OrtValue* value) const {
  ONNXTensorElementDataType code{};
  const int64_t* sizes = nullptr;
  size_t rank = 0;
  check(api_->GetTensorElementTypeAndShapeDataReference(value, &code, &sizes, &rank));
  if (static_cast<int>(code) > static_cast<int>(kLastDType))
    fail("element type {} is not known", static_cast<int>(code));
  const auto dtype = static_cast<DType>(code);
  Sizes shape(sizes, sizes + rank);
  if (dtype != DType::String)
    return Tensor::view(dtype, std::move(shape), get<const void*>(&OrtApi::GetTensorData, value));
  std::vector<std::string> strings(element_count(shape));
  for (size_t index = 0; index < strings.size(); ++index) {
    std::string& element = strings[index];
    element.resize(get<size_t>(&OrtApi::GetStringTensorElementLength, value, index));
    check(api_->GetStringTensorElement(value, element.size(), index, element.data()));
  }
  return Tensor::of_strings(std::move(shape), std::move(strings));
}

}  // namespace skewline::plugin
