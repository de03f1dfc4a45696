#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "device/device.h"

// Which ONNX Runtime is used, and what it can reach. None of its own types appear here.
namespace skewline {

/// Opens `library`, unless that is empty, and adds the plugins to the one that is open. Both last as long as
/// the process, so it throws if another library is open already.
void choose_onnx_runtime(const std::filesystem::path& library,
                         const std::vector<std::filesystem::path>& plugins);

std::string onnx_runtime_version();

/// "cuda", for that or "CUDAExecutionProvider".
std::string provider_name(std::string_view spelling);

struct ProviderDevice {
  Provider provider;
  /// Empty where ONNX Runtime does not say.
  std::string hardware{};
};

/// A provider that does not list its devices appears once.
std::vector<ProviderDevice> provider_devices();

/// Throws an OptionError that lists those that are present, or says why this one does not start.
void require_provider(const Provider& provider);

}  // namespace skewline
