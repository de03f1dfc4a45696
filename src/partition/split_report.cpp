#include "partition/split_report.h"

#include "base/table.h"
#include "base/text.h"
#include "formats/json_file.h"

namespace skewline {

std::vector<Partition::Group> groups_to_write(const Partition& partition) {
  std::vector<Partition::Group> groups = partition.groups();
  if (groups.empty()) groups.push_back({partition.default_key()});
  return groups;
}

SplitReport report_on(const std::string& file, const Partition& partition, const Assignment& assignment) {
  SplitReport report;
  report.warnings = assignment.warnings;
  const Dataflow& flow = partition.flow();
  for (const Partition::Group& group : groups_to_write(partition)) {
    const std::string& backend = assignment.backends[group.key];
    SplitReport::Part& part =
        report.parts.emplace_back(part_name(file, report.parts.size() + 1, backend), backend,
                                  std::ssize(group.nodes), flow.weight_bytes(group.nodes));
    for (const int tensor : group.inputs) part.input_bytes += flow.tensors[tensor].bytes;
    for (const int tensor : group.outputs) part.output_bytes += flow.tensors[tensor].bytes;
    for (const int node : group.nodes) {
      part.flops += flow.nodes[node].flops;
      if (!assignment.reasons[node].empty())
        report.moved.push_back(
            {flow.nodes[node].name, flow.nodes[node].op, backend, assignment.reasons[node]});
    }
  }
  return report;
}

Connections connections_of(Connections::Model source, const SplitReport& report) {
  Connections connections{std::move(source), {}};
  for (const SplitReport::Part& part : report.parts)
    connections.parts.push_back({part.file, part.inputs, part.outputs});
  return connections;
}

std::string SplitReport::to_string() const {
  Table table({"part>", "backend", "nodes>", "weights>", "GFLOP>", "takes>", "gives>"});
  for (size_t index = 0; index < parts.size(); ++index) {
    const Part& part = parts[index];
    table.add({text("{}", index + 1), part.backend, text("{}", part.nodes), show_bytes(part.weight_bytes),
               text("{:.3f}", part.flops / 1e9), show_bytes(part.input_bytes),
               show_bytes(part.output_bytes)});
  }
  std::string result = table.to_string();
  if (!sizes.empty()) result += text("Estimated for {}\n", show_sizes(sizes));

  std::map<std::tuple<std::string, std::string, std::string>, std::pair<int64_t, std::string>> kinds;
  for (const Moved& node : moved)
    ++kinds.try_emplace({node.backend, node.op, node.reason}, 0, node.node).first->second.first;
  Table reasons({"nodes>", "operator", "on", "because", "the first"});
  for (const auto& [kind, nodes] : kinds)
    reasons.add(
        {text("{}", nodes.first), std::get<1>(kind), std::get<0>(kind), std::get<2>(kind), nodes.second});
  if (!moved.empty()) result += "\n" + reasons.to_string();
  for (const auto& [op, count] : rewritten)
    result += text("Rewrote {} {} into operators that the device accepts.\n", count, op);
  return result;
}

std::string SplitReport::to_json() const {
  Json json{{"parts", Json::array()},
            {"moved", Json::array()},
            {"rewritten", rewritten},
            {"warnings", warnings},
            {"sizes", sizes}};
  for (const Part& part : parts) {
    json["parts"].push_back({{"file", part.file},
                             {"backend", part.backend},
                             {"nodes", part.nodes},
                             {"weight_bytes", static_cast<int64_t>(part.weight_bytes)},
                             {"flops", part.flops},
                             {"input_bytes", part.input_bytes},
                             {"output_bytes", part.output_bytes},
                             {"inputs", part.inputs},
                             {"outputs", part.outputs}});
  }
  for (const Moved& node : moved)
    json["moved"].push_back(
        {{"node", node.node}, {"op", node.op}, {"backend", node.backend}, {"reason", node.reason}});
  return to_text(json);
}

}  // namespace skewline
