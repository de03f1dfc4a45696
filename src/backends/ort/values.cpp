#include "backends/ort/values.h"

#include "base/fail.h"
#include "ir/dtype.h"
#include "ir/tensor_storage.h"

namespace skewline::ort {
namespace {

// The library takes types by ONNX's numbers, but reports them by its own, which lack one after this.
constexpr DType kLastAlike = DType::Float4E2M1;

DType type_from_ort(ONNXTensorElementDataType type) {
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) return DType::UInt2;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) return DType::Int2;
  if (type > static_cast<int>(kLastAlike))
    fail("ONNX Runtime's element type {} is not known", static_cast<int>(type));
  return static_cast<DType>(type);
}

Ort::Value tensor_to_ort(const Tensor& tensor) {
  const Sizes& shape = tensor.shape();
  const auto type = static_cast<ONNXTensorElementDataType>(tensor.dtype());
  if (tensor.dtype() != DType::String) {
    const auto place = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    return Ort::Value::CreateTensor(place, const_cast<void*>(TensorStorage::aligned(tensor)),
                                    tensor.byte_size(), shape.data(), shape.size(), type);
  }
  Ort::Value value =
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(), type);
  for (size_t index = 0; index < tensor.strings().size(); ++index) {
    const std::string& element = tensor.strings()[index];
    std::ranges::copy(element, value.GetResizedStringTensorElementBuffer(index, element.size()));
  }
  return value;
}

Tensor tensor_from_ort(Ort::Value value) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  const DType dtype = type_from_ort(info.GetElementType());
  if (dtype == DType::String) {
    std::vector<std::string> strings(info.GetElementCount());
    for (size_t index = 0; index < strings.size(); ++index)
      strings[index] = value.GetStringTensorElement(index);
    return Tensor::of_strings(info.GetShape(), std::move(strings));
  }
  const auto owner = std::make_shared<Ort::Value>(std::move(value));
  return Tensor::view(dtype, info.GetShape(), owner->GetTensorRawData(), owner);
}

}  // namespace

Ort::Value to_ort(const Datum& datum) {
  if (datum.kind() == Datum::Kind::None) return Ort::Value(nullptr);
  if (datum.kind() == Datum::Kind::Tensor) return tensor_to_ort(datum.tensor());
  std::vector<Ort::Value> items;
  for (const Datum& item : datum.items()) items.push_back(to_ort(item));
  if (items.empty()) fail("ONNX Runtime's C API cannot be given an empty sequence");
  return datum.kind() == Datum::Kind::Map ? Ort::Value::CreateMap(items[0], items[1])
                                          : Ort::Value::CreateSequence(items);
}

Datum from_ort(Ort::Value value) {
  if (!value || !value.HasValue()) return {};
  if (value.IsTensor()) return tensor_from_ort(std::move(value));
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  Ort::ThrowOnError(Ort::GetApi().GetValueType(value, &kind));
  std::vector<Datum> items;
  for (size_t index = 0; index < value.GetCount(); ++index) {
    items.push_back(from_ort(value.GetValue(static_cast<int>(index), Ort::AllocatorWithDefaultOptions())));
  }
  return kind == ONNX_TYPE_MAP ? Datum::map(items[0].tensor(), items[1].tensor())
                               : Datum::sequence(std::move(items));
}

}  // namespace skewline::ort
