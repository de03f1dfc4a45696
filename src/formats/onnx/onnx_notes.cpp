#include "formats/onnx/onnx_notes.h"

#include <sstream>

#include "formats/onnx/onnx_proto.h"

namespace skewline {
namespace {

/// Its value has a name on each line.
constexpr const char* kLostWeightsKey = "skewline.lost_weights";

onnx::GraphProto remainder_of(const Graph& graph) {
  onnx::GraphProto proto;
  restore(graph.unparsed, proto);
  return proto;
}

}  // namespace

ModelDescription description_of(const Module& module) {
  onnx::ModelProto proto;
  restore(module.unparsed, proto);
  std::map<std::string, std::string> properties;
  for (const auto& entry : proto.metadata_props()) properties[entry.key()] = entry.value();
  return {proto.producer_name(), proto.domain(),     proto.model_version(),
          proto.doc_string(),    module.graph->name, remainder_of(*module.graph).doc_string(),
          std::move(properties)};
}

void note_lost_weights(Graph& graph, const std::vector<std::string>& names) {
  if (names.empty()) return;
  onnx::GraphProto proto = remainder_of(graph);
  auto& entries = *proto.mutable_metadata_props();
  const auto known = std::ranges::find(entries, kLostWeightsKey, &onnx::StringStringEntryProto::key);
  onnx::StringStringEntryProto& entry = known == entries.end() ? *entries.Add() : *known;
  entry.set_key(kLostWeightsKey);
  for (const std::string& name : names) entry.mutable_value()->append(name + '\n');
  graph.unparsed = proto.SerializeAsString();
}

std::vector<std::string> lost_weights(const Graph& graph) {
  std::vector<std::string> names;
  const onnx::GraphProto proto = remainder_of(graph);
  for (const auto& entry : proto.metadata_props()) {
    if (entry.key() != kLostWeightsKey) continue;
    std::istringstream lines(entry.value());
    for (std::string name; std::getline(lines, name);) names.push_back(name);
  }
  return names;
}

}  // namespace skewline
