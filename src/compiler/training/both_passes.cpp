#include "compiler/training/both_passes.h"

#include <set>

#include "autodiff/differentiate.h"
#include "autodiff/recompute.h"
#include "base/text.h"
#include "compiler/assign_backends.h"
#include "compiler/compile.h"
#include "ir/copy.h"
#include "partition/dataflow/balance.h"

namespace skewline::train {
namespace {

/// The first `layers` layers are recomputed, in segments of `length`; with a length of 0, whole stages are.
struct Segments {
  int layers;
  int length;

  void apply(Graph& graph, const Passes& passes) const {
    recompute(graph, passes, [&](int layer, int stage) {
      if (length == 0) return stage + 1 < passes.stages ? stage : kKept;
      return layer < layers || (layers > 0 && is_all && stage + 1 < passes.stages) ? layer / length : kKept;
    });
  }

  /// Whether that is all but the last layer, which then is kept only on the last stage.
  bool is_all = false;
};

double fullest_stage(Graph& graph, const BothPasses& both, const CostModel& costs, int64_t micro_batches) {
  std::vector<double> bytes = activation_bytes(graph, both.passes, costs, micro_batches);
  for (size_t stage = 0; stage < bytes.size(); ++stage) bytes[stage] += both.parameter_bytes[stage];
  return std::ranges::max(bytes);
}

// A session hands small islands to ONNX Runtime too, which here could hold operators that it does not know.
void choose_backends(Module& module) {
  for (Node* node : module.graph->nodes()) {
    const auto able =
        std::ranges::find_if(backends(), [&](const Backend* backend) { return backend->supports(*node); });
    node->placement.backend = static_cast<int>(able - backends().begin());
  }
}

class BothPassesCompiler {
 public:
  BothPassesCompiler(const ForwardPass& forward, const TrainingLimits& limits, const NamedSizes& sizes)
      : forward_(forward),
        limits_(limits),
        costs_(sizes),
        both_{std::make_shared<Module>(clone(forward.module))},
        graph_(*both_.module->graph) {
    both_.passes = {static_cast<int>(limits.speeds.size()), graph_.outputs().size(), forward.share_input,
                    limits.pipeline};
  }

  BothPasses compile() && {
    PassRunner run(*both_.module);
    run.run("find-active", [&] { find_active(); });
    run.run("number-layers", [&] { layers_ = number_layers(graph_, costs_); });
    // Stages come before gradients, which inherit them; fusion and layout see both passes of a stage at once.
    run.run("cut-stages", [&] { cut_stages(); });
    run.run("hold-parameters", [&] { hold_parameters(); });
    run.run("differentiate", [&] { differentiate(); });
    run("simplify", simplify_for_running);
    run("assign-backends", choose_backends);
    run("lower-and-fuse", lower);
    // Clones follow fusion, so that what they save is known. Some of the originals can then be fused further.
    if (const std::optional<Segments> segments = choose_segments(layers_)) {
      run.run("recompute", [&] { segments->apply(graph_, both_.passes); });
      run("lower-and-fuse", lower);
    }
    both_.activation_bytes = activation_bytes(graph_, both_.passes, costs_, limits_.micro_batches);
    run.run("divide-into-turns", [&] { both_.turns = divide_into_turns(graph_, both_.passes); });
    return std::move(both_);
  }

 private:
  void find_active() {
    const std::vector<Value*> inputs = graph_.inputs();
    for (size_t index = 0; index < forward_.weight_count; ++index)
      tape_.active.insert(inputs[forward_.parameters[index].input]);
    differentiator_.find_active(graph_, tape_);
  }

  void differentiate() {
    tape_.sums[graph_.outputs()[ForwardPass::kLossOutput]] = graph_.inputs()[forward_.share_input];
    differentiator_.differentiate(graph_, tape_);
    return_sums();
  }

  void cut_stages() {
    const std::vector<Node*> nodes = graph_.nodes();
    std::vector<int> stages(nodes.size());
    if (both_.passes.stages > 1) {
      GraphFlow graph(nodes, costs_);
      const auto is_active = [&](const Value* value) { return tape_.active.contains(value); };
      for (size_t index = 0; index < nodes.size(); ++index) {
        // The gradient of each operand costs about as much as the node.
        graph.flow.nodes[index].cost *= static_cast<double>(
            1 + std::min<int64_t>(std::ranges::count_if(nodes[index]->operands(), is_active), 2));
      }
      // One stage reads a running statistic and writes it.
      const std::vector<Value*> inputs = graph_.inputs();
      for (size_t index = forward_.weight_count; index < forward_.parameters.size(); ++index) {
        const Node* reader = inputs[forward_.parameters[index].input]->uses().at(0).node;
        const Node* writer = graph_.outputs()[statistic_output(index)]->producer();
        graph.flow.together.push_back(
            {static_cast<int>(reader->position), static_cast<int>(writer->position)});
      }
      if (Units(graph.flow).size() < both_.passes.stages)
        fail<OptionError>("the model cannot be cut into {} stages: it has {} nodes once simplified",
                          both_.passes.stages, nodes.size());
      stages = balance(graph.flow, {limits_.speeds}, Effort::Quick);
    }
    // Gradients are summed in the reverse of this order, and must never go to a later stage.
    for (size_t index = 0; index < nodes.size(); ++index) {
      nodes[index]->placement.stage = stages[index];
      nodes[index]->position += stages[index] * std::ssize(nodes);
    }
    graph_.sort();
  }

  size_t statistic_output(size_t parameter) const {
    return ForwardPass::kFirstStatistic + parameter - forward_.weight_count;
  }

  Value* add_input(Port port, size_t& index) {
    index = graph_.input_ports().size();
    return graph_.add_input(std::move(port));
  }

  /// Gives each stage an input of its own for each parameter that it reads, and one to sum gradients onto.
  void hold_parameters() {
    both_.parameter_bytes.resize(both_.passes.stages);
    const std::vector<Value*> inputs = graph_.inputs();
    for (size_t index = 0; index < forward_.parameters.size(); ++index) {
      const Weight& parameter = forward_.parameters[index];
      const bool is_weight = index < forward_.weight_count;
      const Type& type = *inputs[parameter.input];
      std::map<int, Value*> by_stage;
      for (const Use& use : std::vector(inputs[parameter.input]->uses())) {
        const int stage = graph_.holder_of(use.node)->placement.stage;
        if (!by_stage.contains(stage)) {
          BothPasses::Holding& holding = both_.holdings.emplace_back(index, stage, 0);
          by_stage[stage] =
              add_input({.name = parameter.name, .declared = type, .is_reusable = !is_weight}, holding.input);
          holding.state_input = holding.input;
          holding.state_output = is_weight ? 0 : statistic_output(index);
          if (is_weight) {
            tape_.active.insert(by_stage[stage]);
            tape_.sums[by_stage[stage]] =
                add_input({.name = parameter.name + "_sum", .declared = type, .is_reusable = true},
                          holding.state_input);
          }
          both_.parameter_bytes[stage] += costs_.bytes(type) * (is_weight ? 2 + limits_.moments : 1);
        }
        use.node->set_input(use.slot, by_stage[stage]);
      }
    }
    for (const Value* constant : graph_.constants()) {
      std::set<int> stages;
      for (const Use& use : constant->uses()) stages.insert(graph_.holder_of(use.node)->placement.stage);
      stages.erase(Placement::kUnassigned);
      for (const int stage : stages) both_.parameter_bytes[stage] += costs_.bytes(*constant);
    }
  }

  void return_sums() {
    const std::vector<Value*> inputs = graph_.inputs();
    for (BothPasses::Holding& holding : both_.holdings) {
      if (holding.parameter >= forward_.weight_count) continue;
      holding.state_output = graph_.outputs().size();
      graph_.add_output({inputs[holding.input]->name + "_grad"}, tape_.sums.at(inputs[holding.input]));
    }
    graph_.sort();
  }

  /// What the fullest stage would hold.
  double memory_with(const std::optional<Segments>& segments) const {
    const Module trial = clone(*both_.module);
    if (segments) segments->apply(*trial.graph, both_.passes);
    return fullest_stage(*trial.graph, both_, costs_, limits_.micro_batches);
  }

  /// Those that the options allow, from the fastest. The last layer goes straight on into its backward pass,
  /// so to recompute it would save nothing.
  std::vector<std::optional<Segments>> candidates(int layers) const {
    const Segments every_layer{layers - 1, 1, true};
    const Segments every_stage{layers, 0};
    if (limits_.recomputation == Recomputation::None) return {std::nullopt};
    if (limits_.recomputation == Recomputation::Stage) return {every_stage};
    if (limits_.recomputation == Recomputation::Layer) return {every_layer};
    std::vector<std::optional<Segments>> all{std::nullopt};
    for (int count = 1; count < layers; ++count) all.emplace_back(Segments{count, 1});
    for (int length = 1; length * length <= layers; ++length)
      all.emplace_back(Segments{layers - 1, length, true});
    all.emplace_back(every_stage);
    return all;
  }

  std::optional<Segments> choose_segments(int layers) {
    double least = HUGE_VAL;
    for (const std::optional<Segments>& segments : candidates(layers)) {
      if (limits_.max_memory > 0 && (least = std::min(least, memory_with(segments))) > limits_.max_memory)
        continue;
      if (segments && segments->length == 0 && both_.passes.stages > 1)
        both_.recomputed = "each stage but the last";
      if (segments && segments->length > 0 && segments->layers > 0)
        both_.recomputed = text("{} of {} layers, {} at a time", segments->layers, layers, segments->length);
      return segments;
    }
    fail<OptionError>(
        "training needs {} on one stage, of which {} are weights, gradients and moments, and may have {}; "
        "use more micro-batches or stages, or train fewer weights",
        show_bytes(least), show_bytes(std::ranges::max(both_.parameter_bytes)),
        show_bytes(limits_.max_memory));
  }

  const ForwardPass& forward_;
  const TrainingLimits& limits_;
  CostModel costs_;
  BothPasses both_;
  Graph& graph_;
  Tape tape_{.is_for_our_kernels = true};
  Differentiator differentiator_{*both_.module};
  int layers_ = 0;
};

}  // namespace

double memory_for(const BothPasses& both, const TrainingLimits& limits, const NamedSizes& sizes) {
  return fullest_stage(*clone(*both.module).graph, both, CostModel(sizes), limits.micro_batches);
}

BothPasses compile_both_passes(const ForwardPass& forward, const TrainingLimits& limits,
                               const NamedSizes& sizes) {
  return BothPassesCompiler(forward, limits, sizes).compile();
}

BothPasses compile_forward_pass(const ForwardPass& forward) {
  BothPasses only{std::make_shared<Module>(clone(forward.module))};
  const Graph& graph = *only.module->graph;
  for (Node* node : graph.nodes()) node->placement.stage = 0;
  PassRunner run(*only.module);
  run("assign-backends", choose_backends);
  run("lower-and-fuse", lower);
  only.turns = {graph.nodes()};
  only.results = graph.outputs().size();
  return only;
}

}  // namespace skewline::train
