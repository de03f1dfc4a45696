// What skewline.onnxruntime needs to know of a model, beyond its session.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "compiler/signature.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_notes.h"

namespace skewline::python {
namespace {

Module read(ModelSource source) {
  if (const auto* path = std::get_if<std::filesystem::path>(&source)) return read_onnx(*path);
  return decode_onnx(std::move(std::get<ModelBytes>(source).bytes));
}

std::pair<ModelDescription, std::vector<ValueInfo>> read_metadata(nb::handle model) {
  ModelSource source = source_from(model);
  const GilRelease unlocked;
  const Module module = read(std::move(source));
  return {description_of(module), Signature(*module.graph).inputs()};
}

std::string encode_without_size_names(ModelSource source) {
  Module module = read(std::move(source));
  Graph& graph = *module.graph;
  for (size_t index = 0; index < graph.input_ports().size(); ++index) {
    Type type = graph.input_ports()[index].declared;
    if (type.shape) std::ranges::replace_if(*type.shape, &Dim::name, Dim::unknown());
    graph.redeclare_input(index, std::move(type));
  }
  return encode_onnx(module);
}

nb::bytes without_size_names(nb::handle model) {
  ModelSource source = source_from(model);
  std::string encoded;
  {
    const GilRelease unlocked;
    encoded = encode_without_size_names(std::move(source));
  }
  return nb::bytes(encoded.data(), encoded.size());
}

}  // namespace

void bind_onnxruntime(nb::module_& module) {
  nb::class_<ModelDescription>(module, "ModelMetadata")
      .def_ro("producer_name", &ModelDescription::producer)
      .def_ro("domain", &ModelDescription::domain)
      .def_ro("version", &ModelDescription::version)
      .def_ro("description", &ModelDescription::documentation)
      .def_ro("graph_name", &ModelDescription::graph_name)
      .def_ro("graph_description", &ModelDescription::graph_documentation)
      .def_ro("custom_metadata_map", &ModelDescription::properties);
  module.def("read_metadata", read_metadata);
  module.def("without_size_names", without_size_names);
}

}  // namespace skewline::python
