#include "runtime/device_state.h"

#include "backends/device_tensor.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

struct OnDevice final : ForeignElements {
  OnDevice(Datum value, Provider owner) : handle(std::move(value)), provider(std::move(owner)) {}

  void copy_to(std::span<std::byte> elements) const override {
    std::ranges::copy(DeviceTensor::behind(handle)->download().bytes(), elements.begin());
  }

  Datum handle;
  Provider provider;
};

}  // namespace

Datum download_lazily(const Datum& value, const Provider& provider) {
  const DeviceTensor* tensor = DeviceTensor::behind(value);
  if (!tensor) return value;
  return TensorStorage::lazy(tensor->outline().dtype(), tensor->outline().shape(),
                             std::make_shared<OnDevice>(value, provider));
}

std::optional<Datum> still_on_device(const Datum& lazy, const Provider& provider) {
  if (lazy.kind() != Datum::Kind::Tensor) return std::nullopt;
  const auto source = std::dynamic_pointer_cast<const OnDevice>(TensorStorage::lazy_source(lazy.tensor()));
  if (!source || source->provider.name != provider.name || source->provider.id != provider.id ||
      source->provider.options != provider.options ||
      DeviceTensor::behind(source->handle)->outline().shape() != lazy.tensor().shape())
    return std::nullopt;
  return source->handle;
}

}  // namespace skewline
