#include "partition/join.h"

#include <algorithm>
#include <unordered_map>

#include "base/mapped_file.h"
#include "base/text.h"
#include "formats/connections.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_annotations.h"
#include "ir/copy.h"
#include "ops/calls.h"

namespace skewline {
namespace {

class Joiner {
 public:
  Joiner(const Connections& connections, const std::filesystem::path& folder) : connections_(connections) {
    for (const Connections::Model& part : connections.parts)
      inline_functions(parts_.emplace_back(read_onnx(folder / part.file)));
  }

  Module join() {
    joined_.unparsed = parts_.front().unparsed;
    for (const std::string& name : connections_.source.inputs) add_input(name);
    for (int stage = 0; stage < std::ssize(parts_); ++stage) add_part(stage);
    for (const std::string& name : connections_.source.outputs) {
      const auto found = known_.find(name);
      if (found == known_.end()) fail("no part gives the output '{}'", name);
      joined_.graph->add_output(found->second.port, found->second.value);
    }
    return std::move(joined_);
  }

 private:
  struct Known {
    Port port;
    Value* value;
  };

  void add_input(const std::string& name) {
    // Of an input that no part reads, only the name is left.
    Port port{name};
    for (const Module& part : parts_) {
      const std::vector<Port>& ports = part.graph->input_ports();
      if (const auto found = std::ranges::find(ports, name, &Port::name); found != ports.end()) port = *found;
    }
    known_[name] = {port, joined_.graph->add_input(port)};
  }

  void add_part(int stage) {
    const Module& part = parts_[stage];
    const std::string& file = connections_.parts[stage].file;
    joined_.ir_version = std::max(joined_.ir_version, part.ir_version);
    for (const auto& [domain, version] : part.opsets) {
      if (const int first = joined_.opsets.try_emplace(domain, version).first->second; first != version)
        fail("{} imports version {} of the domain '{}', and an earlier part version {}", file, version,
             domain, first);
    }
    joined_.has_external_data |= part.has_external_data;
    copy_annotations(*part.graph, *joined_.graph);
    Copier copier(*joined_.graph);
    const std::vector<Value*> inputs = part.graph->inputs();
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Port& port = part.graph->input_ports()[index];
      if (port.fallback && !known_.contains(port.name)) add_input(port.name);
      const auto found = known_.find(port.name);
      if (found == known_.end())
        fail("{} takes '{}', which is no input of the model and comes from no earlier part", file, port.name);
      if (const Type& given = found->second.port.declared;
          given.is_known() && given.dtype != port.declared.dtype)
        fail("{} takes '{}' as {}, but it is {}", file, port.name, port.declared.to_string(),
             given.to_string());
      copier.bind(inputs[index], found->second.value);
    }
    for (const Node* node : part.graph->nodes()) copier.copy(*node).placement.stage = stage;
    for (size_t index = 0; index < part.graph->outputs().size(); ++index) {
      const Port& port = part.graph->output_ports()[index];
      Value* result = copier[part.graph->outputs()[index]];
      if (result->producer() && !result->declared) result->declared = std::make_shared<Type>(port.declared);
      known_[port.name] = {port, result};
    }
  }

  const Connections& connections_;
  std::vector<Module> parts_;
  Module joined_;
  std::unordered_map<std::string, Known> known_;
};

}  // namespace

Module join_parts(const std::filesystem::path& path) try {
  // A split replaces this file before any part, so the parts are of one split if it stays.
  const MappedFile list(path);
  const Connections connections = read_connections(path);
  Joiner joiner(connections, path.parent_path());
  if (!list.is_still_at_path()) fail("another split replaced them while they were read");
  return joiner.join();
} catch (const Error& error) {
  fail<ModelError>("cannot join the parts of {}: {}", path.string(), error.what());
}

}  // namespace skewline
