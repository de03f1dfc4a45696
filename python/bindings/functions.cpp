#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "skewline/outline.h"

namespace skewline::python {

void bind_functions(nb::module_& module) {
  module.def(
      "outline",
      [](nb::handle model, const OutputPath& output, double threshold, std::string cost) {
        const OutlineOptions options{threshold, std::move(cost)};
        return transform(model, output,
                         [&](auto&&... given) { return outline(std::move(given)..., options); });
      },
      nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def(
      "inline",
      [](nb::handle model, const OutputPath& output) {
        return transform(model, output, [](auto&&... given) { return inline_calls(std::move(given)...); });
      },
      nb::arg(), nb::arg().none());
}

}  // namespace skewline::python
