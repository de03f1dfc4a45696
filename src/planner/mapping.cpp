#include "planner/mapping.h"

#include <algorithm>

#include "base/fail.h"
#include "compiler/assign_backends.h"
#include "partition/dataflow/balance.h"
#include "partition/quantized_groups.h"

namespace skewline {
namespace {

/// Gives nothing if the graph has too few places to cut.
std::optional<std::vector<int>> balanced_stages(const Graph& graph, const CostModel& costs,
                                                const Mapping& mapping, Form form) {
  const std::vector<Node*> nodes = graph.nodes();
  const std::vector<double> speeds = mapping.layout.speeds();
  if (speeds.size() == 1) return std::vector<int>(nodes.size());
  GraphFlow flow(nodes, costs);
  close_cycles(graph, mapping.carries, flow);
  // Our own integer kernels are single nodes once they are lowered.
  join_quantized_groups(
      nodes, [&](const Node* node) { return form == Form::Checked || falls_back(node); }, flow.flow);
  if (Units(flow.flow).size() < speeds.size()) return std::nullopt;
  return balance(flow.flow, {speeds}, Effort::Quick);
}

std::vector<int> placed_stages(const Graph& graph) {
  std::vector<int> stages;
  for (const Node* node : graph.nodes()) stages.push_back(node->placement.stage);
  return stages;
}

/// Puts the nodes into stages unless they are in some, and leaves to a provider all those of its stage.
void cut_before_lowering(Module& module, const Mapping& mapping, const CostSource& costs_of) {
  const bool is_uncut = given_stages(module) == 0;
  if (is_uncut && mapping.layout.device_of_stage.size() > 1)
    separate_dequantizers_among(module.graph->nodes());
  std::vector<Node*> nodes = module.graph->nodes();
  if (is_uncut) {
    const std::optional<std::vector<int>> stages =
        balanced_stages(*module.graph, costs_of(module, Form::Checked), mapping, Form::Checked);
    if (!stages) {
      fail<OptionError>(
          "the model cannot be cut into {} stages: it has {} nodes once simplified, and too few places "
          "between them",
          mapping.layout.device_of_stage.size(), nodes.size());
    }
    for (size_t index = 0; index < nodes.size(); ++index) nodes[index]->placement.stage = (*stages)[index];
  }
  std::erase_if(nodes, [&](const Node* node) { return !mapping.device_of(node->placement.stage).provider; });
  fall_back(nodes);
}

}  // namespace

void Mapping::assign(std::vector<int> stages_by_position) {
  stage_of_node = std::move(stages_by_position);
  std::vector<std::vector<Node*>> nodes_of_stage(layout.device_of_stage.size());
  for (Node* node : graph().nodes()) nodes_of_stage[stage_of(*node)].push_back(node);
  stages.clear();
  for (const std::vector<Node*>& nodes : nodes_of_stage) stages.push_back(parts_of(nodes));
  streaming.reset();
}

Mapping map_onto(const Prepared& prepared, DeviceLayout layout, BackendChoice choice, const NamedSizes& sizes,
                 const CostSource& source) {
  const CostSource costs_of = [&](const Module& module, Form form) {
    return source ? source(module, form) : CostModel(sizes).following(*module.graph, backend_evaluator());
  };
  Mapping mapping{.module = {},
                  .layout = std::move(layout),
                  .carries = prepared.carries,
                  .state_outputs = prepared.state_outputs,
                  .sizes = sizes,
                  .files = prepared.files,
                  .weights = prepared.weights,
                  .backend = choice};
  for (const Carry& carry : mapping.carries)
    mapping.state_ports.push_back(prepared.module.graph->input_ports()[carry.input]);
  const auto compile_with = [&](const std::function<void(Module&)>& cut_stages) {
    Module module = compile(prepared.module, choice, CostModel(sizes), prepared.dump, cut_stages);
    if (!cut_stages && mapping.layout.device_of_stage.size() > 1) {
      std::vector<Node*> nodes = module.graph->nodes();
      std::erase_if(nodes, [](const Node* node) { return !falls_back(node); });
      separate_dequantizers_among(nodes);
    }
    mapping.module = std::make_shared<Module>(std::move(module));
    mapping.followed_costs = costs_of(*mapping.module, Form::Lowered);
  };

  // Cuts follow fusion, so that none goes through a kernel. They come first for a provider, which takes only
  // standard operators, and for a model that fuses into fewer kernels than there are stages.
  const auto has_provider = [](const DeviceSpec& device) { return device.provider.has_value(); };
  std::optional<std::vector<int>> stages;
  if (given_stages(prepared.module) == 0 && std::ranges::none_of(mapping.layout.devices, has_provider)) {
    compile_with({});
    stages = balanced_stages(mapping.graph(), mapping.costs(), mapping, Form::Lowered);
  }
  if (!stages) {
    compile_with([&](Module& module) { cut_before_lowering(module, mapping, costs_of); });
    stages = placed_stages(mapping.graph());
  }
  mapping.assign(std::move(*stages));
  return mapping;
}

std::optional<Mapping> remap(Mapping mapping, DeviceLayout layout) {
  mapping.layout = std::move(layout);
  std::optional<std::vector<int>> stages =
      balanced_stages(mapping.graph(), mapping.costs(), mapping, Form::Lowered);
  if (!stages) return std::nullopt;
  mapping.assign(std::move(*stages));
  return mapping;
}

bool needs_onnx_runtime(const Mapping& mapping) {
  return std::ranges::any_of(mapping.graph().nodes(), falls_back);
}

std::string why_it_falls_back(const Mapping& mapping, const Node& node) {
  if (mapping.device_of(mapping.stage_of(node)).provider)
    return "its device is one of ONNX Runtime's providers";
  return why_it_falls_back(node, mapping.backend);
}

}  // namespace skewline
