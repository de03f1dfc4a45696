#include "training/forward_pass.h"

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

void keep_only_output(Graph& graph, size_t index) {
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

void add_loss(ForwardPass& pass, const std::string& target_name) {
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
  for (size_t index = 0; index < pass.parameters.size(); ++index) {
    const Weight& weight = pass.parameters[index];
    if (index >= pass.weight_count || tape.sums.contains(inputs[weight.input]))
      kept.push_back(weight);
    else
      pass.module.graph->inputs()[weight.input]->replace_uses_with(
          pass.module.graph->add_constant(weight.initial));
  }
  pass.weight_count -= pass.parameters.size() - kept.size();
  pass.parameters = std::move(kept);
  if (pass.weight_count == 0) fail<ModelError>("the loss depends on none of the chosen weights");
}

}  // namespace

ForwardPass prepare_forward_pass(const Module& model, const TrainOptions& options) {
  ForwardPass pass{clone(model), options.loss == "cross-entropy" ? Loss::CrossEntropy
                                 : options.loss == "mse"         ? Loss::SquaredError
                                                                 : Loss::OfModel};
  Module& module = pass.module;
  std::vector<std::string> names = choose_weights(module, options.wrt);
  inline_functions(module);
  fix_defaults(module);
  const Signature named(*module.graph);
  for (size_t index = 0; index < named.ports().size(); ++index) {
    module.graph->redeclare_input(index, named.ports()[index].declared);
    pass.fed_inputs.push_back(index);
  }
  if (module.graph->outputs().empty()) fail<ModelError>("the model has no output to train");
  const std::string output = pass.loss == Loss::OfModel   ? options.loss
                             : options.prediction.empty() ? module.graph->output_ports().front().name
                                                          : options.prediction;
  const size_t output_index = find_float_output(*module.graph, output);
  check_and_infer(module);

  const std::vector<std::string> statistic_names =
      options.freeze_batch_norm ? std::vector<std::string>() : running_statistics(*module.graph);
  std::erase_if(names,
                [&](const std::string& name) { return std::ranges::count(statistic_names, name) > 0; });
  pass.parameters = lift_weights(*module.graph, names);
  pass.weight_count = pass.parameters.size();
  for (const Weight& weight : pass.parameters) {
    if (weight.initial.dtype() != DType::Float32)
      fail<ModelError>("the weight '{}' is {}, and only float32 ones can be trained", weight.name,
                       name_of(weight.initial.dtype()));
  }
  const std::vector<Weight> statistics = lift_weights(*module.graph, statistic_names);
  pass.parameters.insert(pass.parameters.end(), statistics.begin(), statistics.end());
  raise_opset(module, kTrainingOpset);

  Graph& graph = *module.graph;
  keep_only_output(graph, output_index);
  pass.key_input = add_input(graph, {"random key", {DType::Int64, Shape()}});
  set_dropout_mode(module, options.dropout ? graph.inputs().back() : nullptr);
  set_batch_norm_mode(module, statistics);
  pass.share_input = add_input(graph, {"share of the loss", {DType::Float32, Shape()}});
  simplify_for_running(module);
  add_loss(pass, options.target);
  drop_idle_weights(pass);

  Graph fed;
  for (const size_t input : pass.fed_inputs) fed.add_input(graph.input_ports()[input]);
  pass.signature.emplace(fed);
  return pass;
}

}  // namespace skewline::train
