#include "tools/functions.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"

namespace skewline::python {

void bind_functions(nb::module_& module) {
  module.def(
      "outline",
      [](nb::handle model, const OutputPath& output, double threshold, std::string_view cost) {
        return transform(model, output,
                         [&](ModelSource source) { return outlined(std::move(source), threshold, cost); });
      },
      nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def(
      "inline", [](nb::handle model, const OutputPath& output) { return transform(model, output, inlined); },
      nb::arg(), nb::arg().none());
}

}  // namespace skewline::python
