#include "skewline/quantize.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace skewline::python {
namespace {

/// `data` is None, a path, or a function that gives the next request.
auto quantize_model(nb::handle model, const std::filesystem::path& output, const std::string& to,
                    nb::handle data, std::optional<double> max_error, std::vector<std::string> keep) {
  ModelSource source = source_from(model);
  QuantizeOptions options{.to = quantization_named(to), .max_error = max_error, .keep = std::move(keep)};
  const bool is_path = nb::isinstance<nb::str>(data);
  const bool is_function = !is_path && !data.is_none();
  if (is_path) options.data = nb::cast<std::filesystem::path>(data);

  GilRelease unlocked;
  if (is_function) {
    options.data = [&](std::vector<ValueInfo> inputs) {
      const GilRelease::Pause locked(unlocked);
      return nb::cast<std::optional<Feed>>(data(std::move(inputs)));
    };
  }
  options.on_progress = [&](std::string_view, int64_t, int64_t) {
    const GilRelease::Pause locked(unlocked);
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  const QuantizeReport report = quantize(std::move(source), output, options);
  std::vector<std::tuple<std::string, std::string, int, double>> layers;
  for (const QuantizeReport::Layer& layer : report.layers)
    layers.emplace_back(layer.name, layer.type, layer.bits, layer.error);
  return std::tuple(report.bytes_before, report.bytes_after, report.errors, layers);
}

}  // namespace

void bind_quantize(nb::module_& module) {
  module.def("quantize", quantize_model, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
             nb::arg());
}

}  // namespace skewline::python
