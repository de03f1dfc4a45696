#include "backends/ort/library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include "backends/ort/setup.h"
#include "base/fail.h"

namespace skewline {
namespace {

struct Library {
  void* handle;
  std::string version;
  Ort::Env environment;
  std::set<std::filesystem::path> plugins{};
};

std::mutex library_mutex;
/// Never freed: sessions may outlive static objects.
Library* opened = nullptr;

const char* default_path() {
  const char* chosen = std::getenv("SKEWLINE_ORT_LIBRARY");
  // A wheel has a copy of its own on our search path.
  const char* own = "libskewline-onnxruntime.so";
  return chosen && *chosen ? chosen : dlopen(own, RTLD_NOW | RTLD_LOCAL) ? own : SKEWLINE_ORT_LIBRARY;
}

/// The caller holds the mutex.
Library& open_library(const char* wanted = nullptr) {
  if (opened && !wanted) return *opened;
  const char* path = wanted ? wanted : default_path();
  void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry = handle ? dlsym(handle, "OrtGetApiBase") : nullptr;
  if (!entry) fail("cannot open ONNX Runtime: {}", dlerror());
  if (opened && opened->handle != handle)
    fail<OptionError>("cannot use {}: this process has opened another ONNX Runtime, of version {}", path,
                      opened->version);
  if (opened) return *opened;
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (!api)
    fail("{} is ONNX Runtime {}, but 1.{} or later is needed", path, base->GetVersionString(),
         ORT_API_VERSION);
  Ort::InitApi(api);
  // Its errors reach the user as ours, so it logs none.
  opened = new Library{handle, base->GetVersionString(), Ort::Env(ORT_LOGGING_LEVEL_FATAL, "skewline")};
  return *opened;
}

}  // namespace

Ort::Env& ort::environment() {
  const std::scoped_lock lock(library_mutex);
  return open_library().environment;
}

std::string onnx_runtime_version() {
  const std::scoped_lock lock(library_mutex);
  return open_library().version;
}

void choose_onnx_runtime(const std::filesystem::path& library,
                         const std::vector<std::filesystem::path>& plugins) {
  const std::scoped_lock lock(library_mutex);
  if (!library.empty()) open_library(std::filesystem::absolute(library).c_str());
  for (const std::filesystem::path& given : plugins) {
    const std::filesystem::path plugin = std::filesystem::weakly_canonical(std::filesystem::absolute(given));
    if (open_library().plugins.contains(plugin)) continue;
    try {
      opened->environment.RegisterExecutionProviderLibrary(plugin.stem().c_str(), plugin);
    } catch (const Ort::Exception& error) {
      fail("cannot add the plugin {}: {}", given.string(), error.what());
    }
    opened->plugins.insert(plugin);
  }
}

}  // namespace skewline
