#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "skewline/pipeline.h"

namespace skewline::python {

void bind_pipeline(nb::module_& module) {
  module.def(
      "pipeline",
      [](nb::handle model, const OutputPath& output, int stages, bool overlaps_io,
         std::vector<std::string> just_in_time, std::map<std::string, std::string> carry,
         std::map<std::string, int64_t> hints, Feed sample, bool only_estimates) {
        const PipelineOptions options{stages,           overlaps_io,      std::move(just_in_time),
                                      std::move(carry), std::move(hints), std::move(sample),
                                      only_estimates};
        return transform(model, output,
                         [&](auto&&... given) { return pipeline(std::move(given)..., options); });
      },
      nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
      nb::arg());
}

}  // namespace skewline::python
