#include "training/step_plan.h"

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

class StepPlanner {
 public:
  StepPlanner(const ForwardPass& forward, const StepLimits& limits, const NamedSizes& sizes)
      : forward_(forward),
        limits_(limits),
        costs_(sizes),
        plan_{clone(forward.module)},
        graph_(*plan_.module.graph) {
    plan_.passes = {static_cast<int>(limits.speeds.size()), graph_.outputs().size(), forward.share_input};
  }

  StepPlan plan() && {
    const std::vector<Value*> inputs = graph_.inputs();
    for (size_t index = 0; index < forward_.weight_count; ++index)
      tape_.active.insert(inputs[forward_.parameters[index].input]);
    Differentiator differentiator(plan_.module);
    differentiator.find_active(graph_, tape_);
    const int layers = number_layers(graph_, costs_);
    // Stages come before gradients, which inherit them; fusion and layout see both passes of a stage at once.
    cut_stages();
    hold_parameters();
    tape_.sums[graph_.outputs()[ForwardPass::kLossOutput]] = inputs[forward_.share_input];
    differentiator.differentiate(graph_, tape_);
    return_sums();
    simplify_for_running(plan_.module);
    choose_backends();
    lower(plan_.module);
    // Clones follow fusion, so that what they save is known. Some of the originals can then be fused further.
    if (const std::optional<Segments> segments = choose_segments(layers)) {
      segments->apply(graph_, plan_.passes);
      lower(plan_.module);
    }
    plan_.activation_bytes = activation_bytes(graph_, plan_.passes, costs_, limits_.micro_batches);
    plan_.turns = divide_into_turns(graph_, plan_.passes);
    return std::move(plan_);
  }

 private:
  void cut_stages() {
    const std::vector<Node*> nodes = graph_.nodes();
    std::vector<int> stages(nodes.size());
    if (plan_.passes.stages > 1) {
      GraphFlow graph(nodes, costs_);
      const auto is_active = [&](const Value* value) { return tape_.active.contains(value); };
      for (size_t index = 0; index < nodes.size(); ++index) {
        // The gradient of each operand costs about as much as the node.
        graph.flow.nodes[index].cost *= static_cast<double>(
            1 + std::min<int64_t>(std::ranges::count_if(nodes[index]->operands(), is_active), 2));
      }
      // One stage reads a running statistic and writes it.
      for (size_t index = forward_.weight_count; index < forward_.parameters.size(); ++index) {
        const Node* reader = graph_.inputs()[forward_.parameters[index].input]->uses().at(0).node;
        const Node* writer = graph_.outputs()[statistic_output(index)]->producer();
        graph.flow.together.push_back(
            {static_cast<int>(reader->position), static_cast<int>(writer->position)});
      }
      if (Units(graph.flow).size() < plan_.passes.stages)
        fail<OptionError>("the model cannot be cut into {} stages: it has {} nodes once simplified",
                          plan_.passes.stages, nodes.size());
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
    plan_.parameter_bytes.resize(plan_.passes.stages);
    const std::vector<Value*> inputs = graph_.inputs();
    for (size_t index = 0; index < forward_.parameters.size(); ++index) {
      const Weight& parameter = forward_.parameters[index];
      const bool is_weight = index < forward_.weight_count;
      const Type& type = *inputs[parameter.input];
      std::map<int, Value*> by_stage;
      for (const Use& use : std::vector(inputs[parameter.input]->uses())) {
        const int stage = graph_.holder_of(use.node)->placement.stage;
        if (!by_stage.contains(stage)) {
          StepPlan::Holding& holding = plan_.holdings.emplace_back(index, stage, 0);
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
          plan_.parameter_bytes[stage] += costs_.bytes(type) * (is_weight ? 2 + limits_.moments : 1);
        }
        use.node->set_input(use.slot, by_stage[stage]);
      }
    }
    for (const Value* constant : graph_.constants()) {
      std::set<int> stages;
      for (const Use& use : constant->uses()) stages.insert(graph_.holder_of(use.node)->placement.stage);
      stages.erase(Placement::kUnassigned);
      for (const int stage : stages) plan_.parameter_bytes[stage] += costs_.bytes(*constant);
    }
  }

  void return_sums() {
    const std::vector<Value*> inputs = graph_.inputs();
    for (StepPlan::Holding& holding : plan_.holdings) {
      if (holding.parameter >= forward_.weight_count) continue;
      holding.state_output = graph_.outputs().size();
      graph_.add_output({inputs[holding.input]->name + "_grad"}, tape_.sums.at(inputs[holding.input]));
    }
    graph_.sort();
  }

  // A session hands small islands to ONNX Runtime too, which here could hold operators that it does not know.
  void choose_backends() {
    for (Node* node : graph_.nodes()) {
      const auto able =
          std::ranges::find_if(backends(), [&](const Backend* backend) { return backend->supports(*node); });
      node->placement.backend = static_cast<int>(able - backends().begin());
    }
  }

  /// What the fullest stage would hold.
  double memory_with(const std::optional<Segments>& segments) const {
    const Module trial = clone(plan_.module);
    if (segments) segments->apply(*trial.graph, plan_.passes);
    std::vector<double> bytes = activation_bytes(*trial.graph, plan_.passes, costs_, limits_.micro_batches);
    for (size_t stage = 0; stage < bytes.size(); ++stage) bytes[stage] += plan_.parameter_bytes[stage];
    return std::ranges::max(bytes);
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
      if (segments && segments->length == 0 && plan_.passes.stages > 1)
        plan_.recomputed = "each stage but the last";
      if (segments && segments->length > 0 && segments->layers > 0)
        plan_.recomputed = text("{} of {} layers, {} at a time", segments->layers, layers, segments->length);
      return segments;
    }
    fail<OptionError>(
        "training needs {} on one stage, of which {} are weights, gradients and moments, and may have {}; "
        "use more micro-batches or stages, or train fewer weights",
        show_bytes(least), show_bytes(std::ranges::max(plan_.parameter_bytes)),
        show_bytes(limits_.max_memory));
  }

  const ForwardPass& forward_;
  const StepLimits& limits_;
  CostModel costs_;
  StepPlan plan_;
  Graph& graph_;
  Tape tape_{.is_for_our_kernels = true};
};

}  // namespace

StepPlan plan_step(const ForwardPass& forward, const StepLimits& limits, const NamedSizes& sizes) {
  return StepPlanner(forward, limits, sizes).plan();
}

}  // namespace skewline::train
