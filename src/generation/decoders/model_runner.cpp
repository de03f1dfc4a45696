#include "generation/decoders/model_runner.h"

#include "backends/ort/setup.h"
#include "planner/device_layout.h"

namespace skewline::generation {

ModelRunner::ModelRunner(const std::filesystem::path& file, const Module* module,
                         const SessionOptions& options) {
  choose_onnx_runtime(options.ort_library, options.ort_plugins);
  dispatcher_ = asks_for_ranks(options) ? dispatch_to_ranks(file, options, trace_, module)
                                        : dispatch_locally(file, options, trace_, module);
}

}  // namespace skewline::generation
