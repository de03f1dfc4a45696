#include "formats/onnx/onnx_notes.h"

#include <sstream>

#include "formats/onnx/onnx_proto.h"

namespace skewline {
namespace {

/// Its value has a name on each line.
constexpr const char* kLostWeightsKey = "skewline.lost_weights";
/// The output's name follows it, and the value is the input's.
constexpr std::string_view kCarryPrefix = "skewline.carry.";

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

void note_carried_states(Graph& graph, const std::map<std::string, std::string>& input_by_output) {
  onnx::GraphProto proto = remainder_of(graph);
  for (const auto& [output, input] : input_by_output) {
    onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(std::string(kCarryPrefix) + output);
    entry.set_value(input);
  }
  graph.unparsed = proto.SerializeAsString();
}

std::map<std::string, std::string> carried_states(const Graph& graph) {
  std::map<std::string, std::string> input_by_output;
  const onnx::GraphProto proto = remainder_of(graph);
  for (const auto& entry : proto.metadata_props()) {
    if (entry.key().starts_with(kCarryPrefix))
      input_by_output[entry.key().substr(kCarryPrefix.size())] = entry.value();
  }
  return input_by_output;
}

}  // namespace skewline
