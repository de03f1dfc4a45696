#pragma once

#include <nanobind/nanobind.h>

#include "skewline/session.h"

namespace skewline::python {

namespace nb = nanobind;

/// From bytes, or from a path as a string.
ModelSource source_from(nb::handle model);

void bind_datum(nb::module_& module);
void bind_session(nb::module_& module);
void bind_optimize(nb::module_& module);

}  // namespace skewline::python
