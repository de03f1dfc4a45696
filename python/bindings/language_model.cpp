#include "skewline/language_model.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "session/options.h"

namespace skewline::python {
namespace {

bool has_next_token(Generation& generation) {
  const GilRelease unlocked;
  return generation.wait_for(std::chrono::milliseconds(50));
}

/// Wakes now and then, so that Ctrl-C ends the generation.
std::optional<Token> await_token(Generation& generation) {
  while (!has_next_token(generation)) {
    if (PyErr_CheckSignals() == 0) continue;
    generation.cancel();
    throw nb::python_error();
  }
  // Another reader of the same stream may have come first.
  const GilRelease unlocked;
  return generation.next();
}

std::string_view name_of_reason(const Generation& generation) {
  return std::array{"", "stop_token", "max_tokens", "context_full", "cancelled", "failed"}.at(
      static_cast<size_t>(generation.stop_reason()));
}

void open_language_model(LanguageModel* self, const std::filesystem::path& folder,
                         std::vector<std::string> devices, int stages, int threads, std::string_view backend,
                         std::map<std::string, int64_t> hints, int replicas,
                         std::map<std::string, std::string> carry, std::string_view max_memory,
                         std::map<std::string, std::map<std::string, std::string>> provider_options,
                         const std::string& ort_library, const std::vector<std::string>& ort_plugins) {
  const SessionOptions options{.devices = std::move(devices),
                               .stages = stages,
                               .threads = threads,
                               .backend = backend_named(backend),
                               .hints = std::move(hints),
                               .replicas = replicas,
                               .carry = std::move(carry),
                               .max_memory = parse_budget(max_memory, "max_memory"),
                               .provider_options = std::move(provider_options),
                               .ort_library = ort_library,
                               .ort_plugins = {ort_plugins.begin(), ort_plugins.end()}};
  const GilRelease unlocked;
  new (self) LanguageModel(folder, options);
}

Generation start_generation(LanguageModel& model, const std::vector<Token>& prompt,
                            std::optional<int64_t> max_tokens, std::optional<double> temperature,
                            std::optional<int64_t> top_k, std::optional<double> top_p,
                            std::optional<double> repetition_penalty, std::optional<uint64_t> seed,
                            std::optional<std::vector<Token>> stop_tokens, Feed inputs) {
  return model.generate(prompt, {max_tokens, temperature, top_k, top_p, repetition_penalty, seed,
                                 std::move(stop_tokens), std::move(inputs)});
}

}  // namespace

void bind_language_model(nb::module_& module) {
  const auto optional = [] { return nb::arg().none(); };
  nb::class_<Generation>(module, "Generation")
      .def("next", await_token)
      .def("cancel", &Generation::cancel)
      .def("stop_reason", name_of_reason)
      .def("reused_tokens", &Generation::reused_tokens);
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def("__init__", open_language_model)
      .def("generate", start_generation, nb::arg(), optional(), optional(), optional(), optional(),
           optional(), optional(), optional(), nb::arg())
      .def("vocabulary_size", &LanguageModel::vocabulary_size)
      .def("context_length", &LanguageModel::context_length)
      .def("folder", &LanguageModel::folder)
      .def("encodes_prompt", &LanguageModel::encodes_prompt)
      .def("has_encoder", &LanguageModel::has_encoder)
      .def("rank", &LanguageModel::rank)
      .def("describe", &LanguageModel::describe, nb::call_guard<GilRelease>())
      .def("close", &LanguageModel::close, nb::call_guard<GilRelease>());
}

}  // namespace skewline::python
