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
  const OptimizeOptions options{
      std::move(input_shapes), opset, std::move(skip), fast_math, check, {}, tolerance};
  return transform(model, output, [&](auto&&... given) { return optimize(std::move(given)..., options); });
}

std::optional<std::pair<std::string, std::string>> verify_models(nb::handle a, nb::handle b,
                                                                 const std::optional<Feed>& feed,
                                                                 std::optional<double> tolerance) {
  ModelSource first = source_from(a);
  ModelSource second = source_from(b);
  const GilRelease unlocked;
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
