#include "backends/ort/providers.h"

#include <algorithm>

#include "backends/ort/setup.h"
#include "base/text.h"

namespace skewline {
namespace {

/// Plugins list their devices. Of the providers that are built in, few do.
std::vector<Ort::ConstEpDevice> listed_devices(const std::string& name) {
  std::vector<Ort::ConstEpDevice> devices = ort::environment().GetEpDevices();
  std::erase_if(devices, [&](Ort::ConstEpDevice device) { return provider_name(device.EpName()) != name; });
  return devices;
}

std::string describe_hardware(Ort::ConstHardwareDevice device) {
  const OrtHardwareDeviceType type = device.Type();
  const char* kind = type == OrtHardwareDeviceType_CPU   ? "CPU"
                     : type == OrtHardwareDeviceType_GPU ? "GPU"
                                                         : "NPU";
  return std::string(trimmed(text("{} {}", device.Vendor(), kind)));
}

void append_built_in(const std::string& full_name, const Provider& provider, Ort::SessionOptions& options) {
  std::unordered_map<std::string, std::string> settings(provider.options.begin(), provider.options.end());
  if (provider.id != 0) settings.emplace("device_id", std::to_string(provider.id));
  if (provider.name == "cuda") {
    // It would otherwise round the factors of float32 products to ten bits.
    settings.emplace("use_tf32", "0");
    Ort::CUDAProviderOptions cuda;
    cuda.Update(settings);
    options.AppendExecutionProvider_CUDA_V2(*cuda);
  } else if (provider.name == "tensorrt") {
    Ort::TensorRTProviderOptions tensorrt;
    tensorrt.Update(settings);
    options.AppendExecutionProvider_TensorRT_V2(*tensorrt);
  } else if (provider.name != "cpu") {
    options.AppendExecutionProvider(full_name, settings);
  } else if (!settings.empty()) {
    fail<OptionError>("the provider 'cpu' has one device, and takes no options");
  }
}

}  // namespace

std::string provider_name(std::string_view spelling) {
  constexpr std::string_view kSuffix = "executionprovider";
  std::string name = lower_case(trimmed(spelling));
  if (const size_t place = name.find(kSuffix); place != std::string::npos) name.erase(place, kSuffix.size());
  return name;
}

std::vector<ProviderDevice> provider_devices() {
  std::vector<ProviderDevice> devices;
  const auto count = [&](const std::string& name) {
    return static_cast<int>(
        std::ranges::count(devices, name, [](const ProviderDevice& known) { return known.provider.name; }));
  };
  for (const Ort::ConstEpDevice& device : ort::environment().GetEpDevices()) {
    const std::string name = provider_name(device.EpName());
    devices.push_back({{name, count(name)}, describe_hardware(device.Device())});
  }
  for (const std::string& full_name : Ort::GetAvailableProviders()) {
    if (count(provider_name(full_name)) == 0) devices.push_back({{provider_name(full_name)}});
  }
  return devices;
}

void require_provider(const Provider& provider) {
  ort::environment();
  Ort::SessionOptions options;
  ort::append_provider(provider, options);
}

void ort::append_provider(const Provider& provider, Ort::SessionOptions& options) try {
  options.AddConfigEntry("session.record_ep_graph_assignment_info", "1");
  const std::vector<Ort::ConstEpDevice> listed = listed_devices(provider.name);
  if (listed.empty() || provider.name == "cpu") {
    for (const std::string& full_name : Ort::GetAvailableProviders()) {
      if (provider_name(full_name) == provider.name) return append_built_in(full_name, provider, options);
    }
  }
  if (provider.id >= std::ssize(listed)) {
    const auto show = [](const ProviderDevice& device) {
      return text("ort:{}:{}", device.provider.name, device.provider.id);
    };
    fail<OptionError>(
        "ONNX Runtime {} has no device ort:{}:{}, only {}. Name a build or a plugin that has it",
        onnx_runtime_version(), provider.spelling, provider.id, join(provider_devices(), show));
  }
  std::unordered_map<std::string, std::string> settings(provider.options.begin(), provider.options.end());
  if (provider.name == "cuda") settings.emplace("use_tf32", "0");
  options.AppendExecutionProvider_V2(environment(), {listed[provider.id]}, settings);
} catch (const Ort::Exception& error) {
  fail<OptionError>("the provider '{}' does not start: {}", provider.name, error.what());
}

void ort::require_work_for(const DeviceSpec& device, const Ort::Session& session) {
  const auto assigned = session.GetEpGraphAssignmentInfo();
  const auto is_on_host = [](Ort::ConstEpAssignedSubgraph part) {
    return provider_name(part.GetEpName()) == "cpu";
  };
  if (device.provider.value().name != "cpu" && !assigned.empty() && std::ranges::all_of(assigned, is_on_host))
    fail<ModelError>("{} takes no node of its stage, which would run on the CPU instead", device.name);
}

bool ort::keeps_values(const Provider& provider) { return provider.name == "cuda" || provider.name == "cpu"; }

}  // namespace skewline
