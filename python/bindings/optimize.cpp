#include "skewline/optimize.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace skewline::python {
namespace {

/// Returns the encoded model, or nothing if it was written to `output`.
std::optional<nb::bytes> optimize_model(nb::handle model, const std::optional<std::filesystem::path>& output,
                                        std::map<std::string, Sizes> input_shapes, int opset,
                                        std::vector<std::string> skip, bool fast_math, bool check,
                                        std::optional<double> tolerance) {
  ModelSource source = source_from(model);
  const OptimizeOptions options{
      std::move(input_shapes), opset, std::move(skip), fast_math, check, {}, tolerance};
  ModelBytes result;
  {
    const nb::gil_scoped_release unlocked;
    if (output)
      optimize(std::move(source), *output, options);
    else
      result = optimize(std::move(source), options);
  }
  return output ? std::nullopt : std::optional(nb::bytes(result.bytes.data(), result.bytes.size()));
}

std::optional<std::pair<std::string, std::string>> verify_models(nb::handle a, nb::handle b,
                                                                 const std::optional<Feed>& feed,
                                                                 std::optional<double> tolerance) {
  ModelSource first = source_from(a);
  ModelSource second = source_from(b);
  const nb::gil_scoped_release unlocked;
  const std::optional<Difference> difference = verify(std::move(first), std::move(second), feed, tolerance);
  return difference ? std::optional(std::pair(difference->tensor, difference->description)) : std::nullopt;
}

}  // namespace

void bind_optimize(nb::module_& module) {
  module.def("optimize", optimize_model, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg().none());
  module.def("verify", verify_models, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
}

}  // namespace skewline::python
