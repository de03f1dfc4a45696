// What ONNX Runtime looks for in a library that is registered with it.
#include "base/fail.h"
#include "plugin/provider.h"

namespace skewline::plugin {
namespace {

class ProviderFactory : public OrtEpFactory {
 public:
  explicit ProviderFactory(const Host& host) : OrtEpFactory{}, host_(host) {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Skewline"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return SKEWLINE_VERSION; };
    GetSupportedDevices = offer_the_cpu;
    CreateEp = create_provider;
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<ExecutionProvider*>(provider);
    };
    // Values are in the host's own memory, so there is nothing to allocate, copy or wait for.
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept { return give_none(allocator); };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return give_none(transfer);
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                   OrtSyncStreamImpl** stream) noexcept { return give_none(stream); };
  }

 private:
  template <class T>
  static OrtStatus* give_none(T** result) {
    *result = nullptr;
    return nullptr;
  }

  static OrtStatus* offer_the_cpu(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                                  size_t count, OrtEpDevice** offers, size_t room, size_t* offered) noexcept {
    const Host& host = static_cast<ProviderFactory*>(factory)->host_;
    const auto* cpu =
        std::ranges::find(devices, devices + count, OrtHardwareDeviceType_CPU, host->HardwareDevice_Type);
    *offered = cpu != devices + count && room > 0 ? 1 : 0;
    return *offered == 0 ? nullptr
                         : host->GetEpApi()->CreateEpDevice(factory, *cpu, nullptr, nullptr, offers);
  }

  static OrtStatus* create_provider(OrtEpFactory* factory, const OrtHardwareDevice* const*,
                                    const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                                    const OrtLogger* logger, OrtEp** provider) noexcept {
    const Host& host = static_cast<ProviderFactory*>(factory)->host_;
    return host.status_of(
        [&] { *provider = std::make_unique<ExecutionProvider>(host, options, logger).release(); });
  }

  Host host_;
};

}  // namespace
}  // namespace skewline::plugin

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)

extern "C" OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* base,
                                        const OrtLogger*, OrtEpFactory** factories, size_t room,
                                        size_t* count) {
  using namespace skewline;
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  // Any version can make a status.
  const plugin::Host host(api ? *api : *base->GetApi(1));
  return host.status_of([&] {
    if (!api)
      fail("Skewline needs ONNX Runtime 1.{} or later, not {}", ORT_API_VERSION, base->GetVersionString());
    *count = std::min<size_t>(room, 1);
    if (room > 0) factories[0] = new plugin::ProviderFactory(host);
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<skewline::plugin::ProviderFactory*>(factory);
  return nullptr;
}

// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
