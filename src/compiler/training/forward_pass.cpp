#include "compiler/training/forward_pass.h"

#include <cmath>
#include <set>

#include "autodiff/differentiate.h"
#include "autodiff/objective.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "ir/copy.h"
#include "ir/dtype.h"
#include "ops/calls.h"
#include "ops/infer.h"

namespace skewline::train {
namespace {

/// It has Gelu, whose gradient keeps one tensor where that of its parts keeps three.
constexpr int kTrainingOpset = 20;

/// A batch cannot replace an initializer, so those that are also inputs become constants.
void fix_defaults(Module& module) {
  std::vector<Weight> defaults;
  for (size_t index = 0; const Port& port : module.graph->input_ports()) {
    if (port.fallback) defaults.push_back({port.name, port.fallback, index, true});
    ++index;
  }
  if (!defaults.empty()) restore_weights(module, defaults);
}

size_t add_input(Graph& graph, Port port) {
  graph.add_input(std::move(port));
  return graph.input_ports().size() - 1;
}

void keep_only_output(Module& module, size_t index) {
  Graph& graph = *module.graph;
  Value* kept = graph.outputs()[index];
  const Port port = graph.output_ports()[index];
  graph.clear_outputs();
  graph.add_output(port, kept);
  graph.add_output({"wanted_shape"}, graph.add_constant(Tensor::of<int64_t>({0}, {})));
}

/// Its sizes are those of the prediction. A batch is checked against those that have names here, and against
/// the rest when it has run.
Term add_target(ForwardPass& pass, Term prediction, const std::string& name) {
  Graph& graph = *pass.module.graph;
  if (std::ranges::count(graph.input_ports(), name, &Port::name) > 0)
    fail<OptionError>("the target cannot be called '{}', which is an input of the model", name);
  Type type = *prediction.value;
  if (pass.loss == Loss::CrossEntropy) {
    if (type.dim(-1).is_constant()) pass.classes = type.dim(-1).value();
    type.dtype = DType::Int64;
    type.shape->pop_back();
  }
  Type declared = type;
  for (Dim& size : *declared.shape) size = size.is_constant() || size.name() ? size : Dim::unknown();
  pass.fed_inputs.push_back(add_input(graph, {name, declared}));
  graph.inputs().back()->set_facts({type});
  graph.set_output(ForwardPass::kShapeOutput, sizes_of(prediction, 0, type.rank()).value);
  return prediction.with(graph.inputs().back());
}

void add_loss(ForwardPass& pass, const std::string& target_name, Purpose purpose) {
  Graph& graph = *pass.module.graph;
  const Appendix end(graph, pass.module.opset());
  const Term result = end(graph.outputs()[ForwardPass::kLossOutput]);
  const int least_rank = pass.loss == Loss::CrossEntropy ? 2 : pass.loss == Loss::SquaredError ? 1 : 0;
  if (result->rank() < least_rank || !is_float(result->dtype))
    fail<ModelError>("the output '{}' is {}, but the loss needs floats of a known rank, {} at least",
                     graph.output_ports().front().name, result->to_string(), least_rank);
  const Term x = cast(result, DType::Float32);
  const Term loss = pass.loss == Loss::OfModel ? reduce("ReduceMean", x, axes_between(0, x->rank()), false)
                    : pass.loss == Loss::CrossEntropy ? cross_entropy(x, add_target(pass, x, target_name))
                                                      : squared_error(x, add_target(pass, x, target_name));
  graph.set_output(ForwardPass::kLossOutput, loss.value);
  graph.output_ports().front() = {"loss"};
  if (purpose == Purpose::Validation) {
    const Term right =
        pass.loss == Loss::CrossEntropy ? count_right(x, end(graph.inputs().back())) : x.number(0);
    graph.add_output({"right"}, right.value);
  }
  graph.sort();
}

/// Differentiates a copy, which also finds any operator that has no rule. Weights that get no gradient are
/// left as they are, without decay.
void drop_idle_weights(ForwardPass& pass) {
  Module trial = clone(pass.module);
  const std::vector<Value*> inputs = trial.graph->inputs();
  Tape tape{.is_for_our_kernels = true};
  for (size_t index = 0; index < pass.weight_count; ++index)
    tape.active.insert(inputs[pass.parameters[index].input]);
  Differentiator differentiator(trial);
  differentiator.find_active(*trial.graph, tape);
  tape.sums[trial.graph->outputs()[ForwardPass::kLossOutput]] = inputs[pass.share_input];
  differentiator.differentiate(*trial.graph, tape);

  std::vector<Weight> kept;
  const std::vector<Value*> own_inputs = pass.module.graph->inputs();
  for (size_t index = 0; index < pass.parameters.size(); ++index) {
    const Weight& weight = pass.parameters[index];
    if (index >= pass.weight_count || tape.sums.contains(inputs[weight.input]))
      kept.push_back(weight);
    else
      own_inputs[weight.input]->replace_uses_with(pass.module.graph->add_constant(weight.initial));
  }
  pass.weight_count -= pass.parameters.size() - kept.size();
  pass.parameters = std::move(kept);
  if (pass.weight_count == 0) fail<ModelError>("the loss depends on none of the chosen weights");
}

/// Makes inputs of the weights and then of the running statistics, and returns the latter.
std::vector<Weight> lift_parameters(ForwardPass& pass, std::vector<std::string> names,
                                    bool freezes_batch_norm) {
  Graph& graph = *pass.module.graph;
  const std::vector<std::string> statistic_names =
      freezes_batch_norm ? std::vector<std::string>() : running_statistics(graph);
  const std::set<std::string> are_statistics(statistic_names.begin(), statistic_names.end());
  std::erase_if(names, [&](const std::string& name) { return are_statistics.contains(name); });
  pass.parameters = lift_weights(graph, names);
  pass.weight_count = pass.parameters.size();
  for (const Weight& weight : pass.parameters) {
    if (weight.initial.dtype() != DType::Float32)
      fail<ModelError>("the weight '{}' is {}, and only float32 ones can be trained", weight.name,
                       name_of(weight.initial.dtype()));
  }
  std::vector<Weight> statistics = lift_weights(graph, statistic_names);
  pass.parameters.insert(pass.parameters.end(), statistics.begin(), statistics.end());
  return statistics;
}

size_t output_to_train(const ForwardPass& pass, const TrainOptions& options) {
  const Graph& graph = *pass.module.graph;
  if (graph.outputs().empty()) fail<ModelError>("the model has no output to train");
  return find_float_output(graph, pass.loss == Loss::OfModel   ? options.loss
                                  : options.prediction.empty() ? graph.output_ports().front().name
                                                               : options.prediction);
}

void set_modes(ForwardPass& pass, const std::vector<Weight>& statistics, bool drops_out) {
  Graph& graph = *pass.module.graph;
  pass.key_input = add_input(graph, {"random key", {DType::Int64, Shape()}});
  set_dropout_mode(pass.module, drops_out ? graph.inputs().back() : nullptr);
  set_batch_norm_mode(pass.module, statistics);
  pass.share_input = add_input(graph, {"share of the loss", {DType::Float32, Shape()}});
}

}  // namespace

AdapterChoice adapter_choice(const TrainOptions& options) {
  constexpr int kMostRank = 4096;
  if (options.lora < 1 || options.lora > kMostRank)
    fail<OptionError>("adapters need a rank between 1 and {}, not {}", kMostRank, options.lora);
  if (!std::isfinite(options.lora_alpha) || options.lora_alpha < 0)
    fail<OptionError>("the alpha of adapters must be above 0, not {}", options.lora_alpha);
  return {options.wrt, options.lora, options.lora_alpha > 0 ? options.lora_alpha / options.lora : 1};
}

ForwardPass prepare_forward_pass(const Module& model, const TrainOptions& options, Purpose purpose) {
  const bool trains = purpose == Purpose::Training;
  ForwardPass pass{clone(model), options.loss == "cross-entropy" ? Loss::CrossEntropy
                                 : options.loss == "mse"         ? Loss::SquaredError
                                                                 : Loss::OfModel};
  const std::vector<std::string> names =
      options.lora != 0 || options.lora_alpha != 0
          ? add_adapters(pass.module, adapter_choice(options), options.seed)
          : choose_weights(pass.module, options.wrt);
  PassRunner run(pass.module);
  run("inline", inline_functions);
  run("fix-defaults", fix_defaults);
  run("name-sizes", declare_named_sizes);
  const size_t own_inputs = pass.module.graph->input_ports().size();
  const size_t output = output_to_train(pass, options);
  run("check-and-infer", check_and_infer);

  // Weights are inputs from here on, so that no rule folds one away or merges two.
  std::vector<Weight> statistics;
  run.run("lift-parameters", [&] { statistics = lift_parameters(pass, names, options.freeze_batch_norm); });
  run("raise-opset", raise_opset, kTrainingOpset);
  run("choose-output", keep_only_output, output);
  run.run("empty-the-cache", [&] { pass.fed_inputs = empty_the_cache(pass.module, own_inputs); });
  run.run("set-modes",
          [&] { set_modes(pass, trains ? statistics : std::vector<Weight>(), trains && options.dropout); });
  run("simplify", simplify_for_running);
  run.run("add-loss", [&] { add_loss(pass, options.target, purpose); });
  if (trains) run.run("drop-idle-weights", [&] { drop_idle_weights(pass); });

  Graph fed;
  for (const size_t input : pass.fed_inputs) fed.add_input(pass.module.graph->input_ports()[input]);
  pass.signature.emplace(fed);
  return pass;
}

}  // namespace skewline::train
