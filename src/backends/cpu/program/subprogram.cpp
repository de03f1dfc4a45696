#include "backends/cpu/program/subprogram.h"

#include <chrono>
#include <unordered_set>

#include "backends/cpu/dynamic/dynamic_kernel.h"
#include "backends/cpu/program/blame.h"
#include "backends/cpu/program/loop.h"
#include "backends/cpu/program/routines.h"
#include "device/supervision.h"

namespace skewline::cpu {

/// A region, with one of a sequence, a loop and a kernel.
struct Subprogram::Step {
  std::optional<KernelSequence> sequence;
  std::optional<Loop> loop;
  const DynamicKernel* kernel = nullptr;
  /// These two are for a dynamic node.
  const Node* node = nullptr;
  std::vector<std::pair<int, bool>> guards;

  std::vector<int> inputs;
  std::vector<int> outputs;
  /// The values that no later step reads.
  std::vector<int> dying;
  /// By input, whether nothing reads it afterwards, so that it need not be copied.
  std::vector<bool> takes;
};

Subprogram::Subprogram(const Graph& graph, const WeightStore& store, ThreadPool& pool) : graph_(graph) {
  for (const Value* input : graph.inputs()) inputs_.push_back(number(input));
  Routines routines(graph);
  for (const Region& region : cut_into_regions(graph)) add_step(region, routines, store, pool);
  for (const Value* output : graph.outputs()) outputs_.push_back(number(output));
  for (const Value* capture : captures_) inputs_.push_back(number(capture));
  find_last_uses();
}

Subprogram::~Subprogram() = default;

/// An omitted input has a number too, under which there is never a tensor.
int Subprogram::number(const Value* value) {
  const auto [entry, is_new] = numbers_.try_emplace(value, static_cast<int>(tensors_.size()));
  if (!is_new) return entry->second;
  tensors_.push_back(value ? value->tensor : Tensor());
  if (!value || value->is_constant()) return entry->second;
  variables_.push_back(entry->second);
  if (&value->graph() != &graph_ && !graph_.holder_of(value->graph().owner())) captures_.push_back(value);
  return entry->second;
}

void Subprogram::add_step(const Region& region, Routines& routines, const WeightStore& store,
                          ThreadPool& pool) {
  Step& step = *steps_.emplace_back(std::make_unique<Step>());
  const auto list = [&](const auto& values, std::vector<int>& numbers) {
    for (const Value* value : values) numbers.push_back(number(value));
  };
  const Node& node = *region.nodes.front();
  step.kernel = region.is_shaped_by_data && node.is("Slice") ? &unplanned_slice() : find_dynamic_kernel(node);
  if (!step.kernel && !is_loop(node)) {
    step.sequence.emplace(region, routines, store, pool);
    list(region.inputs, step.inputs);
    list(region.outputs, step.outputs);
    return;
  }
  step.node = &node;
  for (const auto& [condition, wanted] : guards_of(node, graph_))
    step.guards.emplace_back(number(condition), wanted);
  list(node.inputs(), step.inputs);
  list(node.outputs(), step.outputs);
  if (is_loop(node)) list(step.loop.emplace(node, store, pool).captures(), step.inputs);
}

void Subprogram::find_last_uses() {
  std::unordered_set<int> unread(variables_.begin(), variables_.end());
  takes_outputs_.resize(outputs_.size());
  for (size_t index = outputs_.size(); index-- > 0;)
    takes_outputs_[index] = unread.erase(outputs_[index]) > 0;
  for (size_t index = steps_.size(); index-- > 0;) {
    Step& step = *steps_[index];
    const auto touch = [&](int value) {
      const bool is_last = unread.erase(value) > 0;
      if (is_last) step.dying.push_back(value);
      return is_last;
    };
    for (const auto& [condition, wanted] : step.guards) touch(condition);
    std::ranges::for_each(step.outputs, touch);
    step.takes.resize(step.inputs.size());
    for (size_t slot = step.inputs.size(); slot-- > 0;) step.takes[slot] = touch(step.inputs[slot]);
  }
}

std::vector<Tensor> Subprogram::run_dynamic(Step& step, SpecializationCache& cache) {
  const Node& node = *step.node;
  const auto holds = [&](const auto& guard) { return is_true(tensors_[guard.first]) == guard.second; };
  if (!std::ranges::all_of(step.guards, holds)) return {};
  std::vector<KernelTime>* profile = cache.device().profile;
  const size_t first_time = profile ? profile->size() : 0;
  const auto start = profile ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
  std::vector<Tensor> results = blaming(node, [&] {
    return step.loop ? step.loop->run(arguments_, cache) : step.kernel->run(node, arguments_, cache.device());
  });
  if (!profile) return results;
  if (step.kernel)
    profile->push_back(
        {node.type, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()});
  const Node& holder = *graph_.holder_of(const_cast<Node*>(&node));
  for (KernelTime& time : std::span(*profile).subspan(first_time)) {
    time.origins = holder.origins;
    time.node = holder.position;
  }
  return results;
}

std::vector<Tensor> Subprogram::run(std::vector<Tensor> inputs, SpecializationCache& cache) {
  throw_if_stopped();
  // Whatever happens, a request's tensors are not kept past its end.
  const std::unique_ptr<Subprogram, void (*)(Subprogram*)> forget(this, [](Subprogram* self) {
    self->arguments_.clear();
    for (const int variable : self->variables_) self->tensors_[variable] = {};
  });
  for (size_t index = 0; index < inputs.size(); ++index) tensors_[inputs_[index]] = std::move(inputs[index]);
  const auto gather = [&](const std::vector<int>& values, const std::vector<bool>& takes, auto& tensors) {
    for (size_t slot = 0; slot < values.size(); ++slot)
      tensors.push_back(takes[slot] ? std::exchange(tensors_[values[slot]], {}) : tensors_[values[slot]]);
  };
  for (const std::unique_ptr<Step>& step : steps_) {
    gather(step->inputs, step->takes, arguments_);
    std::vector<Tensor> results =
        step->sequence ? cache.run(*step->sequence, arguments_) : run_dynamic(*step, cache);
    arguments_.clear();
    for (size_t index = 0; index < std::min(results.size(), step->outputs.size()); ++index)
      tensors_[step->outputs[index]] = std::move(results[index]);
    for (const int value : step->dying) tensors_[value] = {};
  }
  inputs.clear();
  gather(outputs_, takes_outputs_, inputs);
  return inputs;
}

}  // namespace skewline::cpu
