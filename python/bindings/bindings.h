#pragma once

#include <nanobind/nanobind.h>

#include "gil.h"
#include "skewline/session.h"

namespace skewline::python {

namespace nb = nanobind;

/// From bytes, or from a path as a string.
ModelSource source_from(nb::handle model);

/// From a `_runners.Runners` that outlives the session. Python must close that session before it
/// frees it, and before it ends.
RunnerFactories factories_from(nb::handle runners);

using OutputPath = std::optional<std::filesystem::path>;

/// Calls `tool(source, *output)`, or else `tool(source)` and returns its result, without the GIL.
template <class Tool>
std::optional<nb::bytes> transform(nb::handle model, const OutputPath& output, Tool tool) {
  ModelSource source = source_from(model);
  ModelBytes result;
  {
    const GilRelease unlocked;
    if (output)
      tool(source, *output);
    else
      result = tool(source);
  }
  return output ? std::nullopt : std::optional(nb::bytes(result.bytes.data(), result.bytes.size()));
}

void bind_functions(nb::module_& module);
void bind_balance(nb::module_& module);
void bind_split(nb::module_& module);
void bind_pipeline(nb::module_& module);
void bind_foreign_split(nb::module_& module);
void bind_datum(nb::module_& module);
void bind_session(nb::module_& module);
void bind_runners(nb::module_& module);
void bind_language_model(nb::module_& module);
void bind_optimize(nb::module_& module);
void bind_quantize(nb::module_& module);
void bind_compile(nb::module_& module);
void bind_onnxruntime(nb::module_& module);
void bind_trainer(nb::module_& module);

}  // namespace skewline::python
