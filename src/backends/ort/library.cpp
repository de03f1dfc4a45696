#include "backends/ort/library.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/fail.h"

namespace skewline::ort {
namespace {

const Ort::Env* open_library() {
  const char* chosen = std::getenv("SKEWLINE_ORT_LIBRARY");
  // A wheel has a copy of its own on our search path.
  const char* own = "libskewline-onnxruntime.so";
  const char* path = chosen && *chosen                    ? chosen
                     : dlopen(own, RTLD_NOW | RTLD_LOCAL) ? own
                                                          : SKEWLINE_ORT_LIBRARY;
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "OrtGetApiBase") : nullptr;
  if (!entry) fail("cannot open ONNX Runtime: {}", dlerror());
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (!api)
    fail("{} is ONNX Runtime {}, but 1.{} or later is needed", path, base->GetVersionString(),
         ORT_API_VERSION);
  Ort::InitApi(api);
  // Never freed: sessions may outlive static objects. Its errors reach the user as ours, so it logs none.
  return new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "skewline");
}

}  // namespace

const Ort::Env& environment() {
  static const Ort::Env* const kEnvironment = open_library();
  return *kEnvironment;
}

}  // namespace skewline::ort
