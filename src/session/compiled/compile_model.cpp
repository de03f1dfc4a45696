#include "backends/ort/setup.h"
#include "base/stack.h"
#include "formats/connections.h"
#include "formats/model_sources.h"
#include "formats/onnx/onnx.h"
#include "planner/planner.h"
#include "runtime/executable.h"
#include "session/compiled/lowered_image.h"
#include "skewline/compile.h"

namespace skewline {
namespace compiled {
namespace {

void check_paths(const ModelSource& model, const SourceFiles& files, const std::filesystem::path& output) {
  const auto* path = std::get_if<std::filesystem::path>(&model);
  if (path && is_connections_file(*path))
    fail<OptionError>("{} lists parts; compile the model that they were cut from", path->string());
  if (is_connections_file(output)) fail<OptionError>("{} is a name for a list of parts", output.string());
  if (files.contains(output) && !is_compiled_file(output))
    fail<OptionError>("cannot write {}: it is a file of the model, and no other runtime reads a compiled one",
                      output.string());
}

Module read_as_it_is(const ModelSource& model) {
  const auto* path = std::get_if<std::filesystem::path>(&model);
  return path ? read_onnx(*path) : decode_onnx(std::get<ModelBytes>(model).bytes);
}

Extent add_portable(ContainerDraft& draft, const Module& module) {
  const std::string encoded =
      encode_onnx(module, [&](const Tensor& tensor, const std::string&, const Graph&) {
        return ExternalLocation{std::string(kOwnLocation), add_tensor(draft, tensor).offset};
      });
  return draft.add(std::as_bytes(std::span(encoded)));
}

void write(ModelSource model, const std::filesystem::path& output, const SessionOptions& given,
           const Feed& sample) {
  const SourceFiles files(model);
  check_paths(model, files, output);
  choose_onnx_runtime(given.ort_library, given.ort_plugins);
  ContainerDraft draft(output, files.access);
  const Module source = read_as_it_is(model);

  // Cuts follow fusion, so one stage gives the kernels of any layout.
  const SessionOptions options{
      .threads = given.threads, .backend = given.backend, .hints = given.hints, .carry = given.carry};
  const Prepared prepared = prepare(std::move(model), options.carry);
  Trace trace;
  // The store keeps the packed weights for as long as this holds them.
  Executable executable(make_plan(prepared, options, prepared.signature.typical_sizes(options.hints)), trace);
  if (!sample.empty()) executable.run(prepared.signature.bind(sample));
  executable.park();

  const Extent portable = add_portable(draft, source);
  const Extent lowered = add_image(draft, Provenance::of(options), *source.graph,
                                   *executable.plan().mapping.module, prepared.weights);
  prepared.files.require_intact();
  draft.commit(portable, lowered);
}

}  // namespace
}  // namespace compiled

void compile_model(ModelSource model, const std::filesystem::path& output, const SessionOptions& options,
                   const Feed& sample) {
  run_on_ample_stack([&] { compiled::write(std::move(model), output, options, sample); });
}

}  // namespace skewline
