// What skewline.onnxruntime needs of a model and of a request, beyond a session.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "compiler/signature.h"
#include "device/supervision.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_notes.h"
#include "ir/copy.h"

namespace skewline::python {
namespace {

/// A model as it was read. Its file stays mapped, and so may be removed.
class StoredModel {
 public:
  explicit StoredModel(nb::handle model) {
    ModelSource source = source_from(model);
    const GilRelease unlocked;
    const auto* path = std::get_if<std::filesystem::path>(&source);
    module_ = std::make_shared<Module>(path ? read_onnx(*path)
                                            : decode_onnx(std::move(std::get<ModelBytes>(source).bytes)));
  }

  ModelDescription metadata() const { return description_of(*module_); }
  std::vector<ValueInfo> inputs() const { return Signature(*module_->graph).inputs(); }

  /// The model with no names for its inputs' sizes, and with open sizes alone for the inputs in `ranks`.
  nb::bytes loosened(const std::map<std::string, size_t>& ranks) const {
    std::string encoded;
    {
      const GilRelease unlocked;
      const Module module = clone(*module_);
      Graph& graph = *module.graph;
      for (size_t index = 0; index < graph.input_ports().size(); ++index) {
        Type type = graph.input_ports()[index].declared;
        if (const auto rank = ranks.find(graph.input_ports()[index].name); rank != ranks.end())
          type.shape = Shape(rank->second, Dim::unknown());
        if (type.shape) std::ranges::replace_if(*type.shape, &Dim::name, Dim::unknown());
        graph.redeclare_input(index, std::move(type));
      }
      encoded = encode_onnx(module);
    }
    return nb::bytes(encoded.data(), encoded.size());
  }

 private:
  std::shared_ptr<const Module> module_;
};

void begin_supervision(const std::stop_source* stop, bool times_kernels) {
  Supervision::of_this_thread() = {stop ? stop->get_token() : std::stop_token(),
                                   times_kernels ? std::optional(std::vector<KernelTime>()) : std::nullopt};
}

std::vector<KernelTime> end_supervision() {
  return std::exchange(Supervision::of_this_thread(), {}).times.value_or(std::vector<KernelTime>());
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
  nb::class_<StoredModel>(module, "StoredModel")
      .def(nb::init<nb::handle>())
      .def("metadata", &StoredModel::metadata)
      .def("inputs", &StoredModel::inputs)
      .def("loosened", &StoredModel::loosened);
  nb::class_<std::stop_source>(module, "StopSource")
      .def(nb::init<>())
      .def("request_stop", [](std::stop_source& source) { source.request_stop(); })
      .def("stop_requested", [](const std::stop_source& source) { return source.stop_requested(); });
  nb::class_<KernelTime>(module, "KernelTime")
      .def_ro("label", &KernelTime::label)
      .def_ro("seconds", &KernelTime::seconds);
  module.def("begin_supervision", begin_supervision, nb::arg().none(), nb::arg());
  module.def("end_supervision", end_supervision);
}

}  // namespace skewline::python
