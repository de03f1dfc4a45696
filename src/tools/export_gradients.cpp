#include "autodiff/calls.h"
#include "autodiff/differentiate.h"
#include "autodiff/objective.h"
#include "autodiff/weights.h"
#include "backends/standalone.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "compiler/detached_sizes.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_annotations.h"
#include "formats/onnx/onnx_draft.h"
#include "ops/calls.h"
#include "rewrite/driver.h"
#include "rewrite/rules.h"
#include "skewline/grad.h"
#include "tools/input_shapes.h"

namespace skewline {
namespace {

using namespace train;

void simplify(Module& module) {
  // An attention that the model spells out has a backward pass without a Scan.
  apply_rules(module, exact_simplifications_of_primitives(), {.evaluator = &evaluator_with_fallback()});
  drop_uncalled_functions(module);
}

void check_names_are_free(const Graph& graph, const std::vector<Weight>& weights) {
  std::unordered_set<std::string> taken;
  for (const auto* ports : {&graph.input_ports(), &graph.output_ports()}) {
    for (const Port& port : *ports) taken.insert(port.name);
  }
  for (const Weight& weight : weights) {
    if (const std::string name = weight.name + "_grad"; taken.contains(name))
      fail<ModelError>(
          "the model has an input, output or weight '{}' already, which a gradient needs as its name", name);
  }
}

/// Adds an output for the gradient of each weight.
void differentiate(Module& module, size_t loss_index, const std::vector<Weight>& weights) {
  Graph& graph = *module.graph;
  const std::vector<Value*> inputs = graph.inputs();
  Differentiator differentiator(module);
  Tape tape;
  for (const Weight& weight : weights) tape.active.insert(inputs[weight.input]);
  differentiator.find_active(graph, tape);
  const Appendix end(graph, module.opset());
  const Term result = end(graph.outputs()[loss_index]);
  if (!tape.active.contains(result.value))
    fail<ModelError>("the output '{}' depends on none of the chosen weights",
                     graph.output_ports()[loss_index].name);
  tape.sums[result.value] = filled(op("Shape", {result}), result->dtype, 1).value;
  differentiator.differentiate(graph, tape);

  check_names_are_free(graph, weights);
  for (const Weight& weight : weights) {
    const Term value = end(inputs[weight.input]);
    const auto found = tape.sums.find(value.value);
    graph.add_output({weight.name + "_grad", graph.input_ports()[weight.input].declared},
                     found == tape.sums.end() ? zeros_like(value).value : found->second);
  }
  graph.sort();
}

Module with_gradients(ModelSource source, const std::string& loss, const std::vector<std::string>& globs) {
  Module module = load(std::move(source), [](Module& read) {
    check_calls(read);
    detach_named_sizes(*read.graph);
    if (read.opset() < kLeastOpset || !has_only_plain_functions(read)) inline_functions(read);
  });
  refuse_annotations(module, "differentiate");
  const size_t loss_index = find_float_output(*module.graph, loss);

  PassRunner run(module);
  std::vector<Weight> weights;
  run.run("lift-weights", [&] { weights = lift_weights(*module.graph, choose_weights(module, globs)); });
  run("raise-opset", raise_opset, kLeastOpset);
  run("specialize-calls", specialize_calls);
  run("simplify", simplify);
  run("differentiate", differentiate, loss_index, weights);
  run("simplify", simplify);
  run("restore-weights", restore_weights, weights);
  return module;
}

}  // namespace

void grad(ModelSource model, const std::filesystem::path& output, const GradOptions& options) {
  const SourceFiles files(model);
  write_onnx(with_gradients(std::move(model), options.loss, options.wrt), output, files);
}

ModelBytes grad(ModelSource model, const GradOptions& options) {
  return {encode_onnx(with_gradients(std::move(model), options.loss, options.wrt))};
}

}  // namespace skewline
