#include "session/rank_share.h"

#include <algorithm>

#include "base/table.h"
#include "base/text.h"
#include "distributed/rank_job.h"
#include "formats/connections.h"
#include "formats/onnx/onnx.h"
#include "ir/copy.h"
#include "measure/device_speed.h"
#include "planner/plan_summary.h"
#include "session/adapted_module.h"
#include "session/compiled/opening.h"

namespace skewline {
namespace {

DeviceLayout alone(const DeviceSpec& device) { return {{device}, {0}}; }

std::string input_name(size_t index) { return text("input {}", index); }
std::string output_name(size_t index) { return text("output {}", index); }

/// Stands alone, and has as ports all that enters and leaves the stage.
Mapping extract_stage(const Mapping& whole, int stage) {
  const Graph& graph = whole.graph();
  const std::vector<Value*> inputs = graph.inputs();
  std::unordered_map<const Value*, std::string> names;
  for (const Value* input : inputs) names.emplace(input, input_name(names.size()));
  for (const Node* node : graph.nodes()) {
    for (const Value* output : node->outputs()) names.emplace(output, text("value {}", names.size()));
  }

  const auto module = std::make_shared<Module>(Module{.opsets = whole.module->opsets});
  Mapping mapping{.module = module,
                  .layout = alone(whole.layout.devices[stage]),
                  .sizes = whole.sizes,
                  .files = whole.files,
                  .weights = whole.weights};
  Graph& own = *module->graph;
  Copier copier(own);
  const auto take = [&](Value* value) {
    if (!value->is_constant() && !copier.is_bound(value)) {
      copier.add_input_for(value);
      own.rename_input(own.input_ports().size() - 1, names.at(value));
    }
    return copier[value];
  };
  const auto give = [&](const std::string& name, Value* value) {
    own.add_output({name, *value}, take(value));
  };
  const auto stage_of = [&](const Value* value) {
    return value->producer() ? whole.stage_of(*value->producer()) : static_cast<int>(whole.stages.size()) - 1;
  };

  for (const Node* node : graph.nodes()) {
    if (whole.stage_of(*node) != stage) continue;
    for (Value* operand : node->operands()) take(operand);
    copier.copy(*node);
    const auto leaves = [&](const Use& use) {
      return !use.node->is_sink() && whole.stage_of(*graph.holder_of(use.node)) != stage;
    };
    for (Value* output : node->outputs()) {
      if (std::ranges::any_of(output->uses(), leaves)) give(names.at(output), output);
    }
  }
  for (size_t index = 0; index < graph.outputs().size(); ++index) {
    if (stage_of(graph.outputs()[index]) != stage) continue;
    give(output_name(index), graph.outputs()[index]);
    for (const Carry& carry : whole.carries) {
      if (carry.output != index) continue;
      const size_t output = own.outputs().size() - 1;
      // Later stages get the state from here, since the caller does not have it.
      give(input_name(carry.input), inputs[carry.input]);
      const auto input = std::ranges::find(own.input_ports(), input_name(carry.input), &Port::name);
      mapping.carries.push_back({output, static_cast<size_t>(input - own.input_ports().begin())});
      mapping.state_ports.push_back(graph.input_ports()[carry.input]);
    }
  }
  own.sort();
  mapping.assign(std::vector<int>(own.nodes().size()));
  return mapping;
}

/// Every rank plans all of it in the same way, which reads no large weight, and keeps its own stage.
class WholeModel final : public SharedModel {
 public:
  WholeModel(Communicator& ranks, const ModelSource& source, const SessionOptions& options,
             const Module* adapted)
      : rank_(ranks.rank()), backend_(options.backend) {
    std::string digest;
    ranks.agree([&] {
      prepared_ = adapted ? prepare_adapted(*adapted) : prepare(source, options.carry);
      compiled::adopt_packings(*prepared_, options);
      digest = digest_of(source);
    });
    require_same_job(ranks, digest, options);
    layout = lay_out_ranks(ranks, options, flops_of_a_core(), 0);
    ranks.agree([&] { share_for(signature().typical_sizes(options.hints)); });
  }

  const Signature& signature() const override { return prepared_.value().signature; }

  Party caller() const override {
    Party party{0, {}, {}};
    for (size_t index = 0; index < signature().outputs().size(); ++index)
      party.takes.push_back(output_name(index));
    for (size_t index = 0; index < signature().inputs().size(); ++index)
      party.gives.push_back(input_name(index));
    return party;
  }

  RankShare share_for(const NamedSizes& sizes) override {
    const auto stages = static_cast<int>(layout.device_of_stage.size());
    const auto first = layout.devices.begin() + (rank_ - rank_ % stages);
    Mapping whole =
        map_onto(prepared_.value(), {{first, first + stages}, layout.device_of_stage}, backend_, sizes);
    whole.reason = "each stage has a rank";
    PlanSummary summary(whole);
    summary.replicas = layout.replicas;
    description = summary.to_string();
    const auto show = [&](const Node* node) {
      return text("{} {} {}", node->type, node->output_count(), whole.stage_of(*node));
    };
    cut_digest = std::to_string(std::hash<std::string>{}(join(whole.graph().nodes(), show)));
    return {extract_stage(whole, rank_ % stages)};
  }

 private:
  int rank_;
  BackendChoice backend_;
  std::optional<Prepared> prepared_;
};

/// A model with the same ports, and nothing between them.
std::string encode_interface(const Module& part) {
  Module interface{.opsets = {{"", part.opset()}, {"skewline", 1}}, .ir_version = part.ir_version};
  for (const Port& port : part.graph->input_ports()) interface.graph->add_input(port);
  const std::vector<Port>& ports = part.graph->output_ports();
  const Node& body =
      interface.graph->add_node({.type = "Part", .domain = "skewline", .version = 1}, {}, ports.size());
  for (size_t index = 0; index < ports.size(); ++index)
    interface.graph->add_output(ports[index], body.output(index));
  return encode_onnx(interface);
}

class ModelInParts final : public SharedModel {
 public:
  ModelInParts(Communicator& ranks, const std::filesystem::path& path, const SessionOptions& options)
      : rank_(ranks.rank()), backend_(options.backend) {
    ranks.agree([&] {
      connections_ = read_connections(path);
      if (connections_.parts.empty()) fail<ModelError>("{} lists no part", path.string());
    });
    const std::vector<Connections::Model>& parts = connections_.parts;
    const auto show = [](const Connections::Model& model) {
      return text("{};{};{}", model.file, join(model.inputs), join(model.outputs));
    };
    require_same_job(ranks,
                     text("{:016x}", std::hash<std::string>{}(show(connections_.source) + join(parts, show))),
                     options);
    layout = lay_out_ranks(ranks, options, flops_of_a_core(), static_cast<int>(parts.size()));

    const std::filesystem::path file = path.parent_path() / parts[rank_ % parts.size()].file;
    std::string interface;
    ranks.agree([&] {
      const Module part = read_onnx(file);
      interface = encode_interface(part);
      std::map<std::string, std::string> carry = options.carry;
      std::erase_if(carry, [&](const auto& pair) {
        return std::ranges::count(part.graph->output_ports(), pair.first, &Port::name) == 0;
      });
      prepared_ = prepare(file, carry);
      cut_digest = digest_of(file);
    });
    const std::vector<std::string> digests = ranks.share(std::exchange(cut_digest, {}));
    for (size_t rank = 0; rank < digests.size(); ++rank) {
      if (const size_t stage = rank % parts.size(); digests[rank] != digests[stage])
        fail("the ranks disagree on the model: {} is not the same for ranks {} and {}", parts[stage].file,
             stage, rank);
    }
    std::vector<std::string> interfaces = ranks.share(interface);
    interfaces.resize(parts.size());
    join_interfaces(interfaces, options);

    Table table({"stage>", "device", "threads>", "part"});
    for (size_t stage = 0; stage < parts.size(); ++stage)
      table.add({text("{}", stage), layout.devices[stage].name, text("{}", layout.devices[stage].threads),
                 parts[stage].file});
    description = table.to_string() + text("{} {}: each part has a rank.\n", layout.replicas,
                                           layout.replicas == 1 ? "replica" : "replicas");
  }

  const Signature& signature() const override { return signature_.value(); }

  Party caller() const override {
    Party party{0, connections_.source.outputs, {}};
    for (const ValueInfo& input : signature().inputs()) party.gives.push_back(input.name);
    return party;
  }

  RankShare share_for(const NamedSizes& sizes) override {
    return {map_onto(prepared_.value(), alone(layout.devices[rank_]), backend_, sizes),
            prepared_.value().signature};
  }

 private:
  void join_interfaces(const std::vector<std::string>& encoded, const SessionOptions& options) {
    std::map<std::string, Port> ports;
    std::map<std::string, int> readers;
    std::vector<std::string> inputs = connections_.source.inputs;
    for (const std::string& bytes : encoded) {
      const Module part = decode_onnx(bytes);
      for (const Port& port : part.graph->input_ports()) {
        const bool is_new = ports.try_emplace(port.name, port).second;
        if (is_new && port.fallback && std::ranges::count(inputs, port.name) == 0)
          inputs.push_back(port.name);
        ++readers[port.name];
      }
      for (const Port& port : part.graph->output_ports()) ports[port.name] = port;
    }
    Graph graph;
    // Of an input that no part reads, only the name is left.
    const auto port_of = [&](const std::string& name) {
      return ports.try_emplace(name, Port{name}).first->second;
    };
    for (const std::string& name : inputs) graph.add_input(port_of(name));
    for (const std::string& name : connections_.source.outputs)
      graph.add_output(port_of(name), graph.add_node({.type = "Part", .opaque = true}, {}).output());
    signature_.emplace(graph);
    for (const Carry& carry : find_carries(graph, options.carry)) {
      if (readers[inputs[carry.input]] > 1)
        fail<OptionError>("cannot carry '{}' on ranks: more than one part reads it", inputs[carry.input]);
      signature_->carry(carry.input);
    }
  }

  int rank_;
  BackendChoice backend_;
  Connections connections_;
  std::optional<Prepared> prepared_;
  std::optional<Signature> signature_;
};

}  // namespace

std::unique_ptr<SharedModel> SharedModel::open(Communicator& ranks, const ModelSource& source,
                                               const SessionOptions& options, const Module* adapted) {
  const auto* path = std::get_if<std::filesystem::path>(&source);
  const bool is_in_parts = path && is_connections_file(*path);
  require_same_job(ranks, is_in_parts ? "of parts" : "of a whole model", {});
  if (is_in_parts) return std::make_unique<ModelInParts>(ranks, *path, options);
  return std::make_unique<WholeModel>(ranks, source, options, adapted);
}

}  // namespace skewline
