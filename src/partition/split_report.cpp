#include "partition/split_report.h"

#include "base/table.h"
#include "base/text.h"
#include "formats/json_file.h"

namespace skewline {

SplitReport::SplitReport(const Connections::Model& source, const Partition& partition,
                         const Assignment& assignment)
    : connections{source, {}}, warnings(assignment.warnings) {
  const Dataflow& flow = partition.flow();
  const auto list = [&](const std::vector<int>& tensors, std::vector<std::string>& names) {
    double bytes = 0;
    for (const int tensor : tensors) {
      if (!flow.tensors[tensor].name.empty()) names.push_back(flow.tensors[tensor].name);
      bytes += flow.tensors[tensor].bytes;
    }
    return bytes;
  };
  std::vector<Partition::Group> groups = partition.groups();
  if (groups.empty()) groups.push_back({partition.default_key()});
  const std::filesystem::path file = source.file;
  for (const Partition::Group& group : groups) {
    Part& part = parts.emplace_back(assignment.backends[group.key], std::ssize(group.nodes),
                                    flow.weight_bytes(group.nodes));
    Connections::Model& model = connections.parts.emplace_back(
        text("{}.{:05}_{}{}", file.stem().string(), parts.size(), part.backend, file.extension().string()));
    part.input_bytes = list(group.inputs, model.inputs);
    part.output_bytes = list(group.outputs, model.outputs);
    for (const int node : group.nodes) {
      part.flops += flow.nodes[node].flops;
      if (!assignment.reasons[node].empty())
        moved.push_back({flow.nodes[node].name, flow.nodes[node].op, part.backend, assignment.reasons[node]});
    }
  }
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
  for (size_t index = 0; index < parts.size(); ++index) {
    const Part& part = parts[index];
    const Connections::Model& model = connections.parts[index];
    json["parts"].push_back({{"file", model.file},
                             {"backend", part.backend},
                             {"nodes", part.nodes},
                             {"weight_bytes", static_cast<int64_t>(part.weight_bytes)},
                             {"flops", part.flops},
                             {"input_bytes", part.input_bytes},
                             {"output_bytes", part.output_bytes},
                             {"inputs", model.inputs},
                             {"outputs", model.outputs}});
  }
  for (const Moved& node : moved)
    json["moved"].push_back(
        {{"node", node.node}, {"op", node.op}, {"backend", node.backend}, {"reason", node.reason}});
  return to_text(json);
}

}  // namespace skewline
