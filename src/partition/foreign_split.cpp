#include "partition/foreign_split.h"

#include "base/fail.h"

namespace skewline {
namespace {

Assignment assign(const Dataflow& flow, const SplitOptions& options) {
  if (options.part_file.empty()) return Assignment(flow.nodes.size());
  std::vector<NodeLabel> labels;
  for (const Dataflow::Node& node : flow.nodes) labels.push_back({node.op, node.name, node.name});
  return assign_by_rules(labels,
                         read_part_file(options.part_file, options.backends, options.default_backend));
}

std::vector<std::string> names_of(const std::vector<int>& tensors, const Dataflow& flow) {
  std::vector<std::string> names;
  for (const int tensor : tensors) names.push_back(flow.tensors[tensor].name);
  return names;
}

}  // namespace

ForeignSplit split_foreign(ForeignModel model, const SplitOptions& options) {
  check_options(options);
  if (!options.device_profile.empty() || !options.costs.empty() || !options.hints.empty() ||
      !options.sample.empty())
    fail<OptionError>("device profiles, costs, hints and typical requests are only for ONNX models");
  Assignment assignment = assign(model.flow, options);
  // Nothing here can compute such a node beforehand, so one that a rule places is placed.
  for (size_t node = 0; node < model.flow.nodes.size(); ++node) {
    if (!assignment.reasons[node].empty()) model.is_repeatable[node] = false;
  }
  for (const int output : model.interface.outputs) model.flow.tensors[output].is_output = true;
  const ConstantWork work(std::move(model.flow), model.is_repeatable);
  const Dataflow flow = work.remainder();
  assignment.narrow_to(work.others());
  const Partition partition = split_dataflow(flow, assignment, options);

  ForeignSplit split{{}, report_on(model.file, partition, assignment), {}};
  const std::vector<Partition::Group> groups = groups_to_write(partition);
  for (size_t index = 0; index < groups.size(); ++index) {
    const PartContents& part = split.parts.emplace_back(
        work.contents_of(groups[index], index + 1 == groups.size(), model.interface));
    split.report.parts[index].inputs = names_of(part.interface.inputs, flow);
    split.report.parts[index].outputs = names_of(part.interface.outputs, flow);
  }
  split.connections = connections_of(
      {model.file, names_of(model.interface.inputs, flow), names_of(model.interface.outputs, flow)},
      split.report);
  return split;
}

}  // namespace skewline
