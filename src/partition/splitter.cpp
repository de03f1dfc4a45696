#include "partition/splitter.h"

#include <algorithm>
#include <unordered_map>

#include "base/limits.h"
#include "base/text.h"
#include "partition/dataflow/balance.h"

namespace skewline {
namespace {

std::vector<int> tensors_named(const Dataflow& flow, const std::vector<std::string>& names) {
  std::unordered_map<std::string_view, int> by_name;
  for (int tensor = 0; tensor < std::ssize(flow.tensors); ++tensor)
    by_name.emplace(flow.tensors[tensor].name, tensor);
  std::vector<int> tensors;
  for (const std::string& name : names) {
    const auto found = by_name.find(name);
    if (found == by_name.end() || name.empty()) {
      std::vector<std::string> known;
      for (const Dataflow::Tensor& tensor : flow.tensors) known.push_back(tensor.name);
      fail<OptionError>(
          "cannot cut at '{}': no tensor of the main graph that the outputs need has that name{}", name,
          suggest(name, known));
    }
    const Dataflow::Tensor& tensor = flow.tensors[tensors.emplace_back(found->second)];
    if (tensor.producer == Dataflow::kNone)
      fail<OptionError>("cannot cut at '{}': it is {}", name,
                        tensor.is_weight ? "a constant" : "an input of the model");
  }
  return tensors;
}

/// A part ends with the tensors to cut at that depend on equally many others, and holds only what those need.
std::vector<int> pieces_between(const Dataflow& flow, const std::vector<int>& cuts) {
  const Units units(flow);
  std::vector<bool> is_cut(flow.tensors.size());
  for (const int tensor : cuts) is_cut[tensor] = true;
  std::vector<bool> is_read(flow.tensors.size());
  std::vector<int> earliest(units.size());
  for (int unit = 0; unit < units.size(); ++unit) {
    for (const int node : units.members[unit]) {
      for (const int input : flow.nodes[node].inputs) {
        const Dataflow::Tensor& tensor = flow.tensors[input];
        if (tensor.producer == Dataflow::kNone) continue;
        const int source = units.unit_of[tensor.producer];
        if (is_cut[input] && source == unit) {
          fail<OptionError>(
              "cannot cut at '{}': {} must stay with its producer, since what passes between them is state, "
              "of unknown type, or inside a quantized operator",
              tensor.name, flow.describe(node));
        }
        is_read[input] = true;
        earliest[unit] = std::max(earliest[unit], earliest[source] + (is_cut[input] ? 1 : 0));
      }
    }
  }
  std::vector<int> latest(units.size(), std::ranges::max(earliest));
  for (const int tensor : cuts) {
    if (!is_read[tensor])
      fail<OptionError>("cannot cut at '{}': no node reads it", flow.tensors[tensor].name);
    const int unit = units.unit_of[flow.tensors[tensor].producer];
    latest[unit] = earliest[unit];
  }
  for (int unit = units.size(); unit-- > 0;) {
    for (const int next : units.successors[unit]) latest[unit] = std::min(latest[unit], latest[next]);
  }
  std::vector<int> pieces;
  for (const int unit : units.unit_of) pieces.push_back(latest[unit]);
  return pieces;
}

void give_back(const std::vector<int>& nodes, const std::string& reason, Assignment& assignment) {
  for (const int node : nodes) {
    if (std::exchange(assignment.keys[node], assignment.default_key) != assignment.default_key)
      assignment.reasons[node] = reason;
  }
}

void unify_units(const Dataflow& flow, Assignment& assignment) {
  if (flow.together.empty()) return;
  for (const std::vector<int>& members : Units(flow).members) {
    const auto differs = [&](int node) { return assignment.keys[node] != assignment.keys[members.front()]; };
    const auto other = std::ranges::find_if(members, differs);
    if (other == members.end()) continue;
    if (assignment.default_key != assignment.keys[*other] &&
        assignment.default_key != assignment.keys[members.front()])
      fail("{} and {} cannot be parted, but are meant for two backends", flow.describe(members.front()),
           flow.describe(*other));
    const std::string reason =
        text("{} and {} cannot be parted", flow.describe(members.front()), flow.describe(*other));
    assignment.warnings.push_back(reason + ", so both go to " + assignment.backends[assignment.default_key]);
    give_back(members, reason, assignment);
  }
}

Partition merged(Partition partition, const Assignment& assignment) {
  for (int node = 0; node < std::ssize(assignment.keys); ++node)
    partition.set_key(node, assignment.keys[node]);
  partition.merge_by_key();
  return partition;
}

/// The groups away from the default backend that save less time than their crossings take.
std::vector<Partition::Group> find_islands(const Partition& partition, const Offloading& offloading) {
  const Dataflow& flow = partition.flow();
  std::vector<Partition::Group> groups = partition.groups();
  std::erase_if(groups, [&](const Partition::Group& group) {
    double gain = -offloading.call_seconds;
    for (const int node : group.nodes) gain += flow.nodes[node].cost * (1 - 1 / offloading.speedup);
    for (const auto* crossing : {&group.inputs, &group.outputs}) {
      for (const int tensor : *crossing)
        gain -= flow.tensors[tensor].bytes / offloading.link_bytes_per_second;
    }
    return group.key == partition.default_key() || gain > 0;
  });
  return groups;
}

Partition place_on_backends(const Partition& stages, Assignment& assignment, bool merges_islands) {
  unify_units(stages.flow(), assignment);
  Partition partition = merged(stages, assignment);
  std::vector<Partition::Group> islands = find_islands(partition, assignment.offloading);
  if (merges_islands) {
    for (const Partition::Group& island : islands)
      give_back(island.nodes, "its part is too small to pay for its crossings", assignment);
    return merged(stages, assignment);
  }
  // Work that goes to the host goes there because it must.
  std::erase_if(islands, [&](const Partition::Group& island) {
    return lower_case(assignment.backends[island.key]) == "cpu";
  });
  if (!islands.empty()) {
    assignment.warnings.push_back(
        text("offloading looks unprofitable for {} of the parts, first that of {}; --merge-islands gives "
             "them back to {}",
             islands.size(), stages.flow().describe(islands.front().nodes.front()),
             assignment.backends[assignment.default_key]));
  }
  return partition;
}

}  // namespace

void check_options(const SplitOptions& options) {
  if (!options.part_file.empty() && !options.device_profile.empty())
    fail<OptionError>("give a part file or a device profile, not both");
  if (options.part_file.empty() && !(options.backends.empty() && options.default_backend.empty()))
    fail<OptionError>("--backends and --default override a --part-file, and need one");
  if (options.stages > 0 && !options.cuts.empty())
    fail<OptionError>("give the number of stages or the tensors to cut at, not both");
  if (options.stages < 0 || options.stages > limits::kThreads)
    fail<OptionError>("stages must be between 1 and {}, not {}", limits::kThreads, options.stages);
  if (options.stages == 0 && options.max_weights.empty() && options.cuts.empty() &&
      options.part_file.empty() && options.device_profile.empty())
    fail<OptionError>("say how to split: by --stages, --max-weights, --cut, --part-file or --device-profile");
}

double max_weight_bytes(const SplitOptions& options) {
  return options.max_weights.empty() ? HUGE_VAL : parse_bytes(options.max_weights, "--max-weights");
}

Partition split_dataflow(const Dataflow& flow, Assignment& assignment, const SplitOptions& options) {
  const double max_weights = max_weight_bytes(options);
  Partition partition(flow, assignment.default_key);
  if (!options.cuts.empty()) {
    const std::vector<int> cuts = tensors_named(flow, options.cuts);
    partition.divide([&](const Dataflow&, const std::vector<int>&) { return pieces_between(flow, cuts); });
  } else if (options.stages > 1 || (options.stages == 1 && !flow.nodes.empty())) {
    // With several backends a stage is several parts, and the limit is for each of those.
    const StageLimits limits{std::vector<double>(options.stages, 1),
                             assignment.backends.size() > 1 ? HUGE_VAL : max_weights};
    const std::vector<int> stages = balance(flow, limits, Effort::Thorough);
    partition.divide([&](const Dataflow&, const std::vector<int>&) { return std::vector(stages); });
  }
  if (assignment.backends.size() > 1)
    partition = place_on_backends(partition, assignment, options.merges_islands);
  if (std::isfinite(max_weights)) {
    const Effort effort = partition.group_count() == 1 ? Effort::Thorough : Effort::Quick;
    partition.divide([&](const Dataflow& own, const std::vector<int>&) {
      return balance_into_fewest(own, max_weights, effort);
    });
  }
  if (partition.group_count() > limits::kParts)
    fail("that would be {} parts, and there may be {}", partition.group_count(), limits::kParts);
  return partition;
}

}  // namespace skewline
