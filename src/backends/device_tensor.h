#pragma once

#include <memory>

#include "skewline/tensor.h"

namespace skewline {

/// A tensor in a device's own memory. The programs of that device take and give it, as a handle.
class DeviceTensor {
 public:
  virtual ~DeviceTensor() = default;

  /// Copies it to the host. Any thread may ask, also while the device computes.
  virtual Tensor download() const = 0;
  /// Something of its type and shape, whose elements must not be read.
  virtual const Tensor& outline() const = 0;

  /// The handle keeps the tensor alive. It has no element type, so that nothing takes it for data.
  static Datum handle_on(const std::shared_ptr<const DeviceTensor>& tensor) {
    return Tensor::view(DType::Undefined, {}, tensor.get(), tensor);
  }

  /// Null for a value on the host.
  static const DeviceTensor* behind(const Datum& datum) {
    const bool is_handle = datum.kind() == Datum::Kind::Tensor && datum.tensor().dtype() == DType::Undefined;
    return is_handle ? reinterpret_cast<const DeviceTensor*>(datum.tensor().bytes().data()) : nullptr;
  }
};

/// The value on the host, where it may be already.
inline Datum download(const Datum& datum) {
  const DeviceTensor* tensor = DeviceTensor::behind(datum);
  return tensor ? tensor->download() : datum;
}

}  // namespace skewline
