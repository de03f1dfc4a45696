#include "skewline/split.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace skewline::python {

void bind_split(nb::module_& module) {
  nb::class_<SplitOptions>(module, "SplitOptions")
      .def(nb::init<>())
      .def_rw("stages", &SplitOptions::stages)
      .def_rw("max_weights", &SplitOptions::max_weights)
      .def_rw("cuts", &SplitOptions::cuts)
      .def_rw("part_file", &SplitOptions::part_file)
      .def_rw("backends", &SplitOptions::backends)
      .def_rw("default_backend", &SplitOptions::default_backend)
      .def_rw("device_profile", &SplitOptions::device_profile)
      .def_rw("merges_islands", &SplitOptions::merges_islands)
      .def_rw("costs", &SplitOptions::costs)
      .def_rw("hints", &SplitOptions::hints)
      .def_rw("sample", &SplitOptions::sample)
      .def_rw("only_estimates", &SplitOptions::only_estimates);

  module.def(
      "split",
      [](nb::handle model, const OutputPath& folder, const SplitOptions& options) {
        ModelSource source = source_from(model);
        const GilRelease unlocked;
        return split(std::move(source), folder, options).to_json();
      },
      nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace skewline::python
