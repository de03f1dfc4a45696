#include "backends/ort/device_memory.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "backends/device_tensor.h"
#include "backends/ort/providers.h"
#include "backends/ort/values.h"
#include "base/fail.h"
#include "formats/onnx/onnx.h"

namespace skewline::ort {
namespace {

constexpr int kLinkOpset = 14;
constexpr int kLinkIrVersion = 7;

/// Those that Identity takes in every provider that keeps values.
bool can_be_moved(DType dtype) {
  return dtype != DType::Undefined && dtype != DType::String && dtype <= DType::UInt64;
}

std::string encode_identity(DType dtype) {
  Module module{.opsets = {{"", kLinkOpset}}, .ir_version = kLinkIrVersion};
  Graph& graph = *module.graph;
  Value* from = graph.add_input({"from", {dtype}});
  graph.add_output({"to", {dtype}},
                   graph.add_node({.type = "Identity", .version = kLinkOpset}, std::array{from}).output());
  return encode_onnx(module);
}

/// For each of the `wanted` ports, its place if that is on the device.
std::vector<const OrtMemoryInfo*> places_on_device(const Provider& provider,
                                                   std::span<const std::string> wanted,
                                                   const std::vector<std::string>& names,
                                                   const std::vector<Ort::ConstMemoryInfo>& places) {
  std::vector<const OrtMemoryInfo*> found(wanted.size());
  for (size_t port = 0; port < wanted.size(); ++port) {
    const size_t index = std::ranges::find(names, wanted[port]) - names.begin();
    if (index >= places.size() || !places[index]) continue;
    if (provider.name == "cpu" || places[index].GetDeviceType() != OrtMemoryInfoDeviceType_CPU)
      found[port] = places[index];
  }
  return found;
}

}  // namespace

/// Copies to and from the device. ONNX Runtime does that for a built-in provider only around a session, so
/// this has sessions of one Identity. Those have streams of their own, and overlap the stage's work.
class ProviderMemory::Link {
 public:
  explicit Link(Provider provider) : provider_(std::move(provider)) {}

  Ort::Value copy(const Ort::Value& value, DType dtype, const OrtMemoryInfo* target) try {
    Ort::Session& session = session_for(dtype);
    Ort::IoBinding binding(session);
    binding.BindInput("from", value);
    binding.BindOutput("to", target);
    session.Run(Ort::RunOptions(), binding);
    return std::move(binding.GetOutputValues().front());
  } catch (const Ort::Exception& error) {
    fail("ONNX Runtime cannot copy a value between the host and ort:{}: {}", provider_.name, error.what());
  }

  const Ort::MemoryInfo host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);

 private:
  Ort::Session& session_for(DType dtype) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = sessions_.find(dtype); found != sessions_.end()) return found->second;
    Ort::SessionOptions options;
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    options.SetIntraOpNumThreads(1);
    options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
    options.DisableMemPattern();
    options.DisableCpuMemArena();
    // The user's options are for the stage. A captured graph, for one, would copy from a stale address.
    append_provider({provider_.name, provider_.id}, options);
    const std::string model = encode_identity(dtype);
    return sessions_.try_emplace(dtype, environment(), model.data(), model.size(), options).first->second;
  }

  Provider provider_;
  std::mutex mutex_;
  std::map<DType, Ort::Session> sessions_;
};

class ProviderMemory::Resident final : public DeviceTensor {
 public:
  Resident(std::shared_ptr<Link> link, Ort::Value held) : link_(std::move(link)), value_(std::move(held)) {
    const Ort::TensorTypeAndShapeInfo info = value_.GetTensorTypeAndShapeInfo();
    outline_ = Tensor::view(static_cast<DType>(info.GetElementType()), info.GetShape(), nullptr);
  }

  Tensor download() const override {
    return from_ort(link_->copy(value_, outline_.dtype(), link_->host)).tensor();
  }

  const Ort::Value& value() const { return value_; }
  const Tensor& outline() const override { return outline_; }

  static const Resident* of(const Datum& datum) { return dynamic_cast<const Resident*>(behind(datum)); }

 private:
  std::shared_ptr<Link> link_;
  Ort::Value value_;
  Tensor outline_;
};

ProviderMemory::ProviderMemory(const Provider& provider, const Ort::Session& session,
                               std::span<const std::string> inputs, std::span<const std::string> outputs,
                               std::span<const DType> output_types)
    : link_(std::make_shared<Link>(provider)),
      host_(link_->host),
      inputs_(inputs.size()),
      outputs_(outputs.size()) {
  try {
    inputs_ = places_on_device(provider, inputs, session.GetInputNames(), session.GetMemoryInfoForInputs());
    outputs_ =
        places_on_device(provider, outputs, session.GetOutputNames(), session.GetMemoryInfoForOutputs());
  } catch (const Ort::Exception&) {
    // Some releases cannot tell of a port whose node they have removed. The session then copies by itself.
    return;
  }
  for (size_t port = 0; port < outputs_.size(); ++port) {
    if (!can_be_moved(output_types[port])) outputs_[port] = nullptr;
  }
}

Datum ProviderMemory::upload(size_t input, const Datum& value) const {
  if (!inputs_[input] || value.kind() != Datum::Kind::Tensor || !can_be_moved(value.tensor().dtype()))
    return value;
  return DeviceTensor::handle_on(
      std::make_shared<Resident>(link_, link_->copy(to_ort(value), value.tensor().dtype(), inputs_[input])));
}

Datum ProviderMemory::adopt(size_t output, Ort::Value value) const {
  if (!outputs_[output]) return from_ort(std::move(value));
  return DeviceTensor::handle_on(std::make_shared<Resident>(link_, std::move(value)));
}

const Ort::Value* ProviderMemory::value_behind(const Datum& datum) {
  const Resident* resident = Resident::of(datum);
  return resident ? &resident->value() : nullptr;
}

Datum ProviderMemory::outline_of(const Datum& datum) {
  const Resident* resident = Resident::of(datum);
  return resident ? resident->outline() : datum;
}

}  // namespace skewline::ort
