#include "base/limits.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_annotations.h"
#include "formats/onnx/onnx_draft.h"
#include "formats/onnx/onnx_notes.h"
#include "ops/calls.h"
#include "partition/dataflow/balance.h"
#include "partition/quantized_groups.h"
#include "schedule/request_loop.h"
#include "skewline/pipeline.h"
#include "tools/costs/costed_parts.h"

namespace skewline {
namespace {

std::set<std::string> overlapped_ports(const Graph& graph, const PipelineOptions& options) {
  std::vector<std::string> names;
  for (const auto* ports : {&graph.input_ports(), &graph.output_ports()}) {
    for (const Port& port : *ports) names.push_back(port.name);
  }
  std::set<std::string> overlapped(names.begin(), options.overlaps_io ? names.end() : names.begin());
  for (const std::string& name : options.just_in_time) {
    if (std::ranges::count(names, name) == 0)
      fail<OptionError>("the model has no input or output '{}'{}", name, suggest(name, names));
    overlapped.erase(name);
  }
  return overlapped;
}

Module pipelined(ModelSource source, const PipelineOptions& options) {
  // Before it, Greater takes no integers.
  constexpr int kLeastOpset = 9;
  if (options.stages < 1 || options.stages > limits::kExportedStages)
    fail<OptionError>("stages must be between 1 and {}, not {}", limits::kExportedStages, options.stages);
  Module module = load(std::move(source), [](Module& read) {
    const auto has_our_name = [](const Function& function) { return function.name.starts_with("stage"); };
    if (std::ranges::any_of(read.functions, has_our_name)) inline_functions(read);
    name_open_sizes(read);
  });
  refuse_annotations(module, "make a pipeline of");
  if (module.opset() < kLeastOpset)
    fail<ModelError>(
        "a pipeline needs opset {} at least, and the model has {}; convert it with optimize --opset",
        kLeastOpset, module.opset());
  const std::vector<Carry> carries = find_carries(*module.graph, options.carry);
  PassRunner run(module);
  run("give-states-nodes", give_states_nodes, carries);
  run("separate-dequantizers", separate_dequantizers, std::vector<std::string>());
  run("tidy", tidy_for_splitting);

  const TypicalRequest request(Signature(*module.graph), options.hints, options.sample,
                               forced_sizes(*module.graph));
  CostedParts costed(module, request);
  ModelParts& parts = costed.parts();
  join_quantized_groups(parts, {});
  close_cycles(*module.graph, carries, parts.graph_flow());
  const StageLimits stage_limits{std::vector<double>(options.stages, 1)};
  if (std::vector<std::string> warnings; options.stages > 1 && !options.only_estimates)
    costed.measure_stages(stage_limits, warnings);
  else
    costed.estimate_kernels();
  const std::vector<int> stage_of = balance(parts.flow(), stage_limits, Effort::Thorough);
  Partition stages(parts.flow());
  stages.divide([&](const Dataflow&, const std::vector<int>&) { return std::vector(stage_of); });

  RequestLoop wrapped =
      wrap_in_loop(module, parts, stages, carries, overlapped_ports(*module.graph, options));
  const Pipelining model(options.stages, wrapped.overlaps_input, wrapped.overlaps_output);
  PassRunner(wrapped.module).run("decompose-loop", [&] {
    decompose_loop(*wrapped.loop, wrapped.roles, model);
  });
  note_carried_states(*wrapped.module.graph, options.carry);
  return std::move(wrapped.module);
}

}  // namespace

void pipeline(ModelSource model, const std::filesystem::path& output, const PipelineOptions& options) {
  const SourceFiles files(model);
  write_onnx(pipelined(std::move(model), options), output, files);
}

ModelBytes pipeline(ModelSource model, const PipelineOptions& options) {
  return {encode_onnx(pipelined(std::move(model), options))};
}

}  // namespace skewline
