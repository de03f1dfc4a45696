#include "backends/ort/setup.h"
#include "base/table.h"
#include "base/text.h"
#include "cli/command.h"
#include "device/cores.h"
#include "distributed/communicator.h"
#include "formats/json_file.h"

namespace skewline::cli {
namespace {

struct DevicesFlags {
  std::string library;
  std::vector<std::string> plugins;
  bool json = false;
};

struct Entry {
  std::string device;
  std::string description;
  bool is_usable = true;
};

/// `describe` throws if the device is not usable.
template <class Describe>
Entry try_device(const std::string& name, Describe describe) try {
  return {name, describe()};
} catch (const Error& error) {
  return {name, error.what(), false};
}

int list_devices(const DevicesFlags& flags) {
  choose_onnx_runtime(flags.library, {flags.plugins.begin(), flags.plugins.end()});
  const size_t cores = allowed_cores().size();
  std::vector<Entry> entries{
      {cores == 1 ? "cpu:0" : text("cpu:0-{}", cores - 1), "Skewline's kernels, on any of these cores"}};
  for (const ProviderDevice& device : provider_devices()) {
    entries.push_back(try_device(text("ort:{}:{}", device.provider.name, device.provider.id), [&] {
      require_provider(device.provider);
      return text("ONNX Runtime {}{}", onnx_runtime_version(),
                  device.hardware.empty() ? "" : ", " + device.hardware);
    }));
  }
  entries.push_back(try_device("mpi", Communicator::library_version));

  Json list = Json::array();
  Table table({"device", "usable", "what it is, or why not"});
  for (const auto& [device, description, is_usable] : entries) {
    list.push_back({{"device", device}, {"usable", is_usable}, {"description", description}});
    table.add({device, is_usable ? "yes" : "no", description});
  }
  print(flags.json ? to_text(Json{{"devices", list}}) : table.to_string());
  return 0;
}

}  // namespace

Command devices_command() {
  const auto flags = std::make_shared<DevicesFlags>();
  return {"devices",
          "List the devices that a session can use",
          "skewline devices --ort-library libonnxruntime.so",
          {ort_library_argument(flags->library),
           ort_plugin_argument(flags->plugins),
           {"--json", &flags->json, "Print JSON"}},
          [flags] { return list_devices(*flags); }};
}

}  // namespace skewline::cli
