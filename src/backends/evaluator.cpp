#include <mutex>

#include "backends/cpu/kernels/kernel.h"
#include "backends/result_check.h"
#include "backends/standalone.h"
#include "base/fail.h"

namespace skewline {
namespace {

/// The node alone, with an input for each operand and an output for each result that is used.
Module isolate(const Node& node) {
  Module module;
  module.opsets = {{node.domain, node.version}};
  std::vector<Value*> inputs;
  for (const Value* input : node.inputs())
    inputs.push_back(input ? module.graph->add_input({input->name, *input}) : nullptr);
  const Node& copy = module.graph->add_node(node, inputs, node.output_count());
  for (size_t index = 0; index < node.output_count(); ++index) {
    const Value& result = *node.output(index);
    copy.output(index)->set_facts(result);
    copy.output(index)->name = result.name;
    if (result.is_used()) module.graph->add_output({result.name, result}, copy.output(index));
  }
  return module;
}

struct CompiledNode {
  std::mutex mutex;
  Device device{{"folding"}};
  std::unique_ptr<Program> program;
  /// Set where another backend computes.
  std::optional<ResultCheck> check;
  std::vector<bool> is_used;
};

class BackendEvaluator final : public Evaluator {
 public:
  explicit BackendEvaluator(bool falls_back) : falls_back_(falls_back) {}

  Computation prepare(const Node& node) const override {
    const auto compiled = std::make_shared<CompiledNode>();
    Module module = isolate(node);
    const Node& alone = *module.graph->nodes().front();
    if (cpu::is_runnable(alone)) {
      compiled->program = cpu_backend().compile(std::move(module), compiled->device, {});
    } else if (cpu_backend().supports(alone)) {
      compiled->program = lower_and_compile(std::move(module), compiled->device);
    } else {
      if (!falls_back_) fail("{} has no native kernel", node.describe());
      compiled->check.emplace(*module.graph);
      compiled->program = compile_for_reference(std::move(module), compiled->device);
    }
    for (const Value* output : node.outputs()) compiled->is_used.push_back(output->is_used());

    return [compiled](const std::vector<Tensor>& inputs) {
      std::vector<Datum> present;
      std::ranges::copy_if(inputs, std::back_inserter(present),
                           [](const Tensor& input) { return static_cast<bool>(input); });
      const std::scoped_lock lock(compiled->mutex);
      const std::vector<Datum> computed = compiled->program->run(present);
      if (compiled->check) (*compiled->check)(present, computed);
      std::vector<Tensor> results;
      auto next = computed.begin();
      for (const bool is_used : compiled->is_used) results.push_back(is_used ? (next++)->tensor() : Tensor());
      return results;
    };
  }

 private:
  bool falls_back_;
};

}  // namespace

std::unique_ptr<Program> lower_and_compile(Module module, Device& device) {
  constexpr int kOnlyBackend = 0;
  for (Node* node : module.graph->nodes()) node->placement = {.backend = kOnlyBackend};
  cpu_backend().lower(module, kOnlyBackend, backend_evaluator());
  return cpu_backend().compile(std::move(module), device, {});
}

const Evaluator& backend_evaluator() {
  static const BackendEvaluator kEvaluator(false);
  return kEvaluator;
}

const Evaluator& evaluator_with_fallback() {
  static const BackendEvaluator kEvaluator(true);
  return kEvaluator;
}

}  // namespace skewline
