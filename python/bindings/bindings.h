#pragma once

#include <nanobind/nanobind.h>

#include "ir/module.h"
#include "skewline/session.h"

namespace skewline::python {

namespace nb = nanobind;

/// From bytes, or from a path as a string.
ModelSource source_from(nb::handle model);

using OutputPath = std::optional<std::filesystem::path>;

/// Runs `change` without the GIL. Returns its result encoded, or nothing if that was written to `output`.
std::optional<nb::bytes> transform(nb::handle model, const OutputPath& output,
                                   const std::function<Module(ModelSource)>& change);

void bind_functions(nb::module_& module);
void bind_balance(nb::module_& module);
void bind_split(nb::module_& module);
void bind_pipeline(nb::module_& module);
void bind_foreign_split(nb::module_& module);
void bind_datum(nb::module_& module);
void bind_session(nb::module_& module);
void bind_optimize(nb::module_& module);
void bind_onnxruntime(nb::module_& module);
void bind_trainer(nb::module_& module);

}  // namespace skewline::python
