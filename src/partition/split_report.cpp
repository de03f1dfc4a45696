#include "partition/split_report.h"

#include <algorithm>
#include <set>

#include "base/table.h"
#include "base/tally.h"
#include "base/text.h"
#include "formats/json_file.h"

namespace skewline {
namespace {

/// The bytes that each group takes from others and gives to them.
std::vector<double> crossing_bytes(const Partition& partition, const std::vector<Partition::Group>& groups) {
  std::vector<double> bytes(groups.size());
  std::set<int> given;
  for (size_t index = 0; index < groups.size(); ++index) {
    for (const int input : groups[index].inputs) {
      const Dataflow::Tensor& tensor = partition.flow().tensors[input];
      if (tensor.producer == Dataflow::kNone) continue;
      bytes[index] += tensor.bytes;
      if (given.insert(input).second) bytes[partition.group_of(tensor.producer)] += tensor.bytes;
    }
  }
  return bytes;
}

/// "Div, Sqrt: the device lacks the operator".
std::string causes_of(const SplitReport::Cut& cut) {
  std::map<std::string, std::set<std::string>> operators;
  for (const SplitReport::Moved& node : cut.causes) operators[node.reason].insert(node.op);
  return join(operators, [](const auto& entry) { return join(entry.second) + ": " + entry.first; }, "; ");
}

/// One row for all the cuts that one change would remove.
std::string show_cuts(const std::vector<SplitReport::Cut>& cuts) {
  struct Row {
    std::string causes;
    std::string largest;
    int64_t parts = 0;
    double bytes = 0;
  };
  std::vector<Row> rows;
  for (const SplitReport::Cut& cut : cuts) {
    const std::string causes = causes_of(cut);
    auto row = std::ranges::find(rows, causes, &Row::causes);
    if (row == rows.end())
      row = rows.insert(row, {causes, text("{}, at {}", cut.part, cut.causes.front().node)});
    ++row->parts;
    row->bytes += cut.crossing_bytes;
  }
  std::ranges::stable_sort(rows, std::greater<>(), &Row::bytes);
  Table table({"crossing>", "parts>", "forced by", "the largest"});
  for (const Row& row : rows)
    table.add({show_bytes(row.bytes), text("{}", row.parts), row.causes, row.largest});
  return table.to_string();
}

Json json_of(const std::vector<SplitReport::Moved>& nodes) {
  Json json = Json::array();
  for (const SplitReport::Moved& node : nodes)
    json.push_back(
        {{"node", node.node}, {"op", node.op}, {"backend", node.backend}, {"reason", node.reason}});
  return json;
}

void count_figures(const Dataflow& flow, const Partition::Group& group, SplitReport::Part& part) {
  Tally flops, taken, given;
  for (const int node : group.nodes) flops.add(flow.nodes[node].flops, flow.nodes[node].is_guess);
  for (const int tensor : group.inputs) taken.add(flow.tensors[tensor].bytes, flow.tensors[tensor].is_guess);
  for (const int tensor : group.outputs) given.add(flow.tensors[tensor].bytes, flow.tensors[tensor].is_guess);
  const auto known_of = [&](const Tally& tally, const char* name) {
    if (tally.has_unknown) part.unknown.emplace_back(name);
    return tally.known;
  };
  part.flops = known_of(flops, "flops");
  part.input_bytes = known_of(taken, "input_bytes");
  part.output_bytes = known_of(given, "output_bytes");
}

Tally tally_of(const SplitReport::Part& part, double known, const char* name) {
  return {known, std::ranges::count(part.unknown, name) > 0};
}

Json figure_of(const SplitReport::Part& part, double known, const char* name) {
  return tally_of(part, known, name).at_least() ? Json(known) : Json();
}

}  // namespace

std::vector<Partition::Group> groups_to_write(const Partition& partition) {
  std::vector<Partition::Group> groups = partition.groups();
  if (groups.empty()) groups.push_back({partition.default_key()});
  return groups;
}

SplitReport report_on(const std::string& file, const Partition& partition, const Assignment& assignment) {
  SplitReport report;
  report.warnings = assignment.warnings;
  const Dataflow& flow = partition.flow();
  const std::vector<Partition::Group> groups = groups_to_write(partition);
  const std::vector<double> crossing = crossing_bytes(partition, groups);
  for (const Partition::Group& group : groups) {
    SplitReport::Cut cut{std::ssize(report.parts) + 1, crossing[report.parts.size()]};
    const std::string& backend = assignment.backends[group.key];
    SplitReport::Part& part =
        report.parts.emplace_back(part_name(file, report.parts.size() + 1, backend), backend,
                                  std::ssize(group.nodes), flow.weight_bytes(group.nodes));
    count_figures(flow, group, part);
    for (const int node : group.nodes) {
      if (assignment.reasons[node].empty()) continue;
      report.moved.push_back({flow.nodes[node].name, flow.nodes[node].op, backend, assignment.reasons[node]});
      if (!assignment.is_avoidable[node]) cut.causes.push_back(report.moved.back());
    }
    if (!cut.causes.empty() && groups.size() > 1) report.cuts.push_back(std::move(cut));
  }
  std::ranges::stable_sort(report.cuts, std::greater<>(), &SplitReport::Cut::crossing_bytes);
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
               tally_of(part, part.flops, "flops").as_gigaflops(),
               tally_of(part, part.input_bytes, "input_bytes").as_bytes(),
               tally_of(part, part.output_bytes, "output_bytes").as_bytes()});
  }
  std::string result = table.to_string();
  if (!sizes.empty()) result += text("Estimated for {}\n", show_sizes(sizes));
  if (!lost_sizes.empty()) result += lost_sizes + "\n";
  if (!stage_seconds.empty())
    result += text("Timed here on one thread, the stages take {} ms.\n",
                   join(stage_seconds, [](double seconds) { return text("{:.2f}", seconds * 1e3); }));

  std::map<std::tuple<std::string, std::string, std::string>, std::pair<int64_t, std::string>> kinds;
  for (const Moved& node : moved)
    ++kinds.try_emplace({node.backend, node.op, node.reason}, 0, node.node).first->second.first;
  Table reasons({"nodes>", "operator", "on", "because", "the first"});
  for (const auto& [kind, nodes] : kinds)
    reasons.add(
        {text("{}", nodes.first), std::get<1>(kind), std::get<0>(kind), std::get<2>(kind), nodes.second});
  if (!moved.empty()) result += "\n" + reasons.to_string();
  if (!rewritten.empty()) {
    result +=
        text("\nRewrote {} into operators that the device accepts.\n",
             join(rewritten, [](const auto& entry) { return text("{} {}", entry.second, entry.first); }));
  }
  if (!cuts.empty()) result += "\n" + show_cuts(cuts);
  return result;
}

std::string SplitReport::to_json() const {
  Json json{{"parts", Json::array()},   {"moved", json_of(moved)},       {"cuts", Json::array()},
            {"rewritten", rewritten},   {"warnings", warnings},          {"sizes", sizes},
            {"lost_sizes", lost_sizes}, {"stage_seconds", stage_seconds}};
  for (const Part& part : parts) {
    json["parts"].push_back({{"file", part.file},
                             {"backend", part.backend},
                             {"nodes", part.nodes},
                             {"weight_bytes", static_cast<int64_t>(part.weight_bytes)},
                             {"flops", figure_of(part, part.flops, "flops")},
                             {"input_bytes", figure_of(part, part.input_bytes, "input_bytes")},
                             {"output_bytes", figure_of(part, part.output_bytes, "output_bytes")},
                             {"unknown", part.unknown},
                             {"inputs", part.inputs},
                             {"outputs", part.outputs}});
  }
  for (const Cut& cut : cuts) {
    json["cuts"].push_back(
        {{"part", cut.part}, {"crossing_bytes", cut.crossing_bytes}, {"causes", json_of(cut.causes)}});
  }
  return to_text(json);
}

}  // namespace skewline
