// Splitting a model whose format is read and written in Python.

#include "partition/foreign_split.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/mapped_file.h"
#include "bindings.h"
#include "formats/parts_draft.h"
#include "ops/cost.h"

namespace skewline::python {
namespace {

using Indices = std::vector<int>;
/// Its name, its producer, its bytes, and whether it is a weight.
using TensorRow = std::tuple<std::string, int, double, bool>;
/// Its operator, its name, its inputs, its flops, the bytes that it moves, and whether it is repeatable.
using NodeRow = std::tuple<std::string, std::string, Indices, double, double, bool>;

void construct(ForeignSplit* self, const std::filesystem::path& path, const std::vector<TensorRow>& tensors,
               const std::vector<NodeRow>& nodes, std::vector<Indices> together, Indices inputs,
               Indices outputs, const SplitOptions& options) {
  ForeignModel model{
      path.filename(), {{}, {}, std::move(together)}, {}, {std::move(inputs), std::move(outputs)}};
  for (const auto& [name, producer, bytes, is_weight] : tensors)
    model.flow.add({producer, bytes, Cost{.bytes = bytes}.seconds(), is_weight, false, name});
  for (const auto& [op, name, operands, flops, bytes, is_repeatable] : nodes) {
    model.flow.nodes.push_back({Cost{flops, bytes}.seconds(), operands, {}, flops, name, op});
    model.is_repeatable.push_back(is_repeatable);
  }
  new (self) ForeignSplit(split_foreign(std::move(model), options));
}

std::vector<std::tuple<Indices, Indices, Indices>> parts_of(const ForeignSplit& split) {
  std::vector<std::tuple<Indices, Indices, Indices>> parts;
  for (const PartContents& part : split.parts)
    parts.emplace_back(part.nodes, part.interface.inputs, part.interface.outputs);
  return parts;
}

void write_parts(const ForeignSplit& split, const std::filesystem::path& source,
                 const std::filesystem::path& folder, const nb::iterable& parts) {
  PartsDraft draft(folder, SourceFiles(source));
  for (size_t index = 0; const nb::handle part : parts) {
    const auto bytes = nb::cast<nb::bytes>(part);
    draft.add(split.report.parts.at(index++).file, std::string_view(bytes.c_str(), bytes.size()));
  }
  draft.commit(split.connections);
}

using ByteArray = nb::ndarray<nb::numpy, const uint8_t, nb::ndim<1>>;

ByteArray map_file(const std::filesystem::path& path) {
  const auto* file = new MappedFile(path);
  const nb::capsule owner(file, [](void* mapped) noexcept { delete static_cast<MappedFile*>(mapped); });
  return ByteArray(file->bytes().data(), {file->bytes().size()}, owner);
}

}  // namespace

void bind_foreign_split(nb::module_& module) {
  nb::class_<ForeignSplit>(module, "ForeignSplit")
      .def("__init__", construct)
      .def("parts", parts_of)
      .def("write", write_parts)
      .def("summary", [](const ForeignSplit& split) { return split.report.to_string(); })
      .def("json", [](const ForeignSplit& split) { return split.report.to_json(); });
  module.def("map_file", map_file);
}

}  // namespace skewline::python
