// Splitting a model whose format is read and written in Python.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/fail.h"
#include "bindings.h"
#include "ops/cost.h"
#include "partition/split_report.h"

namespace skewline::python {
namespace {

using Names = std::vector<std::string>;
/// Its name, producer, bytes, and whether it is a weight and an output.
using TensorRow = std::tuple<std::string, int, double, bool, bool>;
/// Its place among the labels, its inputs, its flops, and the bytes that it reads and writes.
using NodeRow = std::tuple<size_t, std::vector<int>, double, double>;

class ForeignSplit {
 public:
  /// Each label is an operator and a name.
  ForeignSplit(SplitOptions options, const std::vector<std::tuple<std::string, std::string>>& labels)
      : options_(std::move(options)), assignment_(labels.size()) {
    options_.check();
    if (!options_.device_profile.empty() || !options_.costs.empty() || !options_.hints.empty())
      fail<OptionError>("device profiles, costs and hints are only for ONNX models");
    for (const auto& [op, name] : labels) labels_.push_back({op, name, name});
    if (!options_.part_file.empty())
      assignment_ = assign_by_rules(
          labels_, read_part_file(options_.part_file, options_.backends, options_.default_backend));
  }

  bool is_singled_out(size_t label) const { return !assignment_.reasons.at(label).empty(); }
  void warn(std::string warning) { assignment_.warnings.push_back(std::move(warning)); }

  /// Returns the nodes of each part.
  std::vector<std::vector<int>> divide(const std::vector<TensorRow>& tensors,
                                       const std::vector<NodeRow>& nodes,
                                       std::vector<std::vector<int>> together, const std::string& file) {
    Dataflow flow{.nodes = {}, .tensors = {}, .together = std::move(together)};
    for (const auto& [name, producer, bytes, is_weight, is_output] : tensors)
      flow.add({producer, bytes, Cost{.bytes = bytes}.seconds(), is_weight, is_output, name});
    std::vector<size_t> kept;
    for (const auto& [label, inputs, flops, bytes] : nodes) {
      flow.nodes.push_back(
          {Cost{flops, bytes}.seconds(), inputs, {}, flops, labels_.at(label).name, labels_[label].op});
      kept.push_back(label);
    }
    assignment_.narrow_to(kept);
    const Partition partition = split_dataflow(flow, assignment_, options_);
    report_.emplace(Connections::Model{file, {}, {}}, partition, assignment_);
    std::vector<std::vector<int>> groups(report_->parts.size());
    for (int node = 0; node < std::ssize(nodes); ++node) groups[partition.group_of(node)].push_back(node);
    return groups;
  }

  /// Part 0 is the source.
  void set_interface(size_t part, Names inputs, Names outputs) {
    Connections::Model& model =
        part == 0 ? report().connections.source : report().connections.parts.at(part - 1);
    model.inputs = std::move(inputs);
    model.outputs = std::move(outputs);
  }

  void write(const std::filesystem::path& folder, const nb::iterable& parts) {
    make_folder(folder);
    FileBatch batch;
    for (size_t index = 0; const nb::handle part : parts) {
      AtomicFile& file = batch.add(folder / report().connections.parts.at(index++).file);
      const auto bytes = nb::cast<nb::bytes>(part);
      file.write(std::string_view(bytes.c_str(), bytes.size()));
      file.close();
    }
    draft_connections(report().connections, folder, batch);
    batch.commit();
  }

  SplitReport& report() { return report_.value(); }

 private:
  SplitOptions options_;
  std::vector<NodeLabel> labels_;
  Assignment assignment_;
  std::optional<SplitReport> report_;
};

}  // namespace

void bind_foreign_split(nb::module_& module) {
  nb::class_<ForeignSplit>(module, "ForeignSplit")
      .def(nb::init<SplitOptions, const std::vector<std::tuple<std::string, std::string>>&>())
      .def("is_singled_out", &ForeignSplit::is_singled_out)
      .def("warn", &ForeignSplit::warn)
      .def("divide", &ForeignSplit::divide)
      .def("set_interface", &ForeignSplit::set_interface)
      .def("write", &ForeignSplit::write)
      .def("summary", [](ForeignSplit& split) { return split.report().to_string(); })
      .def("json", [](ForeignSplit& split) { return split.report().to_json(); });
}

}  // namespace skewline::python
