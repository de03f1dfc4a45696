#include "measure/trial.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>

#include "base/text.h"
#include "compiler/assign_backends.h"
#include "device/cores.h"
#include "formats/onnx/onnx.h"
#include "ir/copy.h"
#include "ir/elements.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "ops/shapes/size_table.h"
#include "planner/inference_steps.h"
#include "runtime/executable.h"

namespace skewline {
namespace {

using Topic = SizeTable::Question::Topic;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Whatever else runs on the machine only adds time, so the least of some tries is kept. Short ones get more,
/// and a long one evens out by itself.
void try_a_few_times(FunctionRef<void()> attempt) {
  constexpr int kUsualTries = 3;
  constexpr int kMostTries = 30;
  constexpr double kEnoughSeconds = 0.3;
  constexpr double kLongSeconds = 1.5;
  const Clock::time_point start = Clock::now();
  for (int tries = 1; tries <= kMostTries; ++tries) {
    attempt();
    if (seconds_since(start) >= (tries < kUsualTries ? kLongSeconds : kEnoughSeconds)) break;
  }
}

ExecutionPlan plan_on_one_thread(Module lowered, const NamedSizes& sizes) {
  Mapping mapping{.module = std::make_shared<Module>(std::move(lowered)),
                  .layout = lay_out_devices({.threads = 1}, allowed_cores()),
                  .sizes = sizes};
  mapping.assign(std::vector<int>(mapping.graph().nodes().size()));
  return schedule_stages(std::move(mapping));
}

/// Makes a loop give a row for each of its trips.
Value* add_row_for_each_trip(Node& loop) {
  Graph& body = *loop.subgraph("body");
  Value* counter = body.inputs().front();
  const Type row{DType::Int64, counter->shape.value_or(Shape())};
  body.add_output({"trip", row}, counter);
  Value* rows = loop.add_output();
  rows->dtype = row.dtype;
  update_facts(loop);
  return rows;
}

/// A copy of the module whose outputs are the answers, without the nodes that those do not need.
Module asking(const Module& module, const std::vector<SizeTable::Question>& questions) {
  Module copy{.opsets = module.opsets, .ir_version = module.ir_version};
  for (const Function& function : module.functions) copy.functions.push_back(clone(function));
  Graph& graph = *copy.graph;
  Copier copier(graph);
  copier.copy_whole(*module.graph);
  graph.clear_outputs();
  for (const auto& [value, topic] : questions) {
    Value* answer = copier[value];
    if (topic == Topic::Trips) answer = add_row_for_each_trip(*answer->graph().owner());
    if (topic != Topic::Elements) {
      Node& shape = graph.add_node({.type = "Shape", .version = module.opset()}, std::array{answer});
      shape.placement = answer->producer()->placement;
      update_facts(shape);
      answer = shape.output();
    }
    graph.add_output({text("answer {}", graph.outputs().size()), *answer}, answer);
  }
  const std::vector<Node*> nodes = graph.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!(*node)->is_used()) graph.erase(**node);
  }
  graph.sort();
  return copy;
}

void answer(std::vector<SizeTable::Question> questions, const Module& module, Form form,
            const NamedSizes& sizes, const Values& sample, Observations& observed) {
  // A sequence has no shape, and an input has shown all already.
  std::erase_if(questions, [&](const SizeTable::Question& question) {
    return question.topic != Topic::Trips &&
           (!question.value->container.empty() || !question.value->producer());
  });
  if (questions.empty()) return;
  Module copy = asking(module, questions);
  Trace trace;
  Executable executable(
      plan_on_one_thread(form == Form::Lowered ? std::move(copy) : compile_copy(copy, sizes), sizes), trace);
  const Values answers = executable.run(sample);
  for (size_t index = 0; index < questions.size(); ++index) {
    const Facts given = Facts::of(answers[index].tensor());
    Facts& facts = observed[questions[index].value];
    if (questions[index].topic == Topic::Elements)
      facts = given;
    else if (questions[index].topic == Topic::Trips)
      facts = Facts::of(integer_tensor(DType::Int64, {}, {given.integers().value().front()}));
    else
      facts.shape = shape_from(given.integers().value());
  }
}

Observations inputs_observed(const Graph& graph, const Values& sample) {
  Observations observed;
  for (size_t index = 0; const Value* input : graph.inputs()) {
    if (const Datum& datum = sample[index++]; datum.kind() == Datum::Kind::Tensor)
      observed[input] = Facts::of(datum.tensor());
  }
  return observed;
}

/// A model that stands alone, as a session of one thread has it.
struct LoadedPart {
  explicit LoadedPart(const Module& part)
      : prepared(prepare(ModelBytes{encode_onnx(part)})),
        executable(make_plan(prepared, {.threads = 1}, prepared.signature.typical_sizes({})), trace) {}

  /// Takes its inputs from `values`, and adds its results.
  void join(Feed& values) {
    Feed own;
    for (const Port& port : prepared.signature.ports()) {
      if (values.contains(port.name)) own[port.name] = values[port.name];
    }
    inputs = prepared.signature.bind(own);
    for (size_t index = 0; Datum& result : executable.run(inputs))
      values[prepared.signature.outputs()[index++].name] = std::move(result);
  }

  Prepared prepared;
  Trace trace;
  Executable executable;
  Values inputs;
};

}  // namespace

Module compile_copy(const Module& module, const NamedSizes& sizes) {
  Module copy = clone(module);
  if (!copy.functions.empty()) {
    inline_functions(copy);
    check_and_infer(copy);
  }
  simplify_for_running(copy);
  return compile(copy, BackendChoice::Auto, CostModel(sizes));
}

CostModel costs_of_request(const Module& module, Form form, const NamedSizes& sizes, const Values* sample) {
  const Graph& graph = *module.graph;
  CostModel costs = CostModel(sizes).following(graph, backend_evaluator());
  if (!sample || !costs.table() || !costs.table()->depends_on_data()) return costs;
  Observations observed = inputs_observed(graph, *sample);
  costs = costs.following(graph, backend_evaluator(), observed);
  try {
    answer(costs.table()->questions(), module, form, sizes, *sample, observed);
  } catch (const Error& error) {
    fail("cannot run the typical request, to learn the sizes that follow from its values: {}", error.what());
  }
  return costs.following(graph, backend_evaluator(), observed);
}

bool is_worth_timing(const Graph& lowered, const CostModel& costs, double most_seconds) {
  constexpr double kLeastSeconds = 0.5e-3;
  double seconds = 0;
  for (const Node* node : lowered.nodes()) {
    // What a node costs for being one tells nothing of the kernels.
    seconds += costs.of(*node).seconds() - Cost().seconds();
  }
  return seconds >= kLeastSeconds && seconds <= most_seconds;
}

bool is_quick_to_load(const Module& module) {
  constexpr double kMostWeightBytes = 512 << 20;
  return constant_bytes(*module.graph) <= kMostWeightBytes;
}

std::vector<KernelTime> time_kernels(Module lowered, const NamedSizes& sizes, const Values& inputs) {
  Trace trace;
  Executable executable(plan_on_one_thread(std::move(lowered), sizes), trace);
  executable.run(inputs);
  std::vector<KernelTime> kernels;
  try_a_few_times([&] {
    const std::vector<KernelTime> times = executable.profile(inputs);
    if (times.size() != kernels.size()) kernels = times;
    for (size_t index = 0; index < times.size(); ++index)
      kernels[index].seconds = std::min(kernels[index].seconds, times[index].seconds);
  });
  return kernels;
}

std::vector<double> time_parts(std::vector<Module> parts, Feed values) {
  std::deque<LoadedPart> loaded;
  for (Module& part : parts) {
    part.has_external_data = false;
    loaded.emplace_back(part).join(values);
  }
  std::vector<double> seconds(loaded.size(), HUGE_VAL);
  try_a_few_times([&] {
    for (size_t index = 0; index < loaded.size(); ++index) {
      const Clock::time_point start = Clock::now();
      loaded[index].executable.run(loaded[index].inputs);
      seconds[index] = std::min(seconds[index], seconds_since(start));
    }
  });
  return seconds;
}

}  // namespace skewline
