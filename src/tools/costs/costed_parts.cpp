#include "tools/costs/costed_parts.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.h"
#include "ir/copy.h"
#include "measure/trial.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "ops/shapes/size_table.h"
#include "partition/dataflow/balance.h"
#include "tools/costs/kernel_shares.h"
#include "tools/sample_inputs.h"

namespace skewline {
namespace {

std::vector<KernelTime> estimated_kernels(const Module& lowered, const CostModel& costs) {
  std::vector<KernelTime> kernels;
  for (const Node* node : lowered.graph->nodes())
    kernels.push_back({.label = "", .seconds = costs.of(*node).seconds(), .origins = node->origins});
  return kernels;
}

/// Drawn values stand in for a request's where they decide little of the work. They might never end a loop.
bool may_draw_inputs(const Module& lowered, const CostModel& costs) {
  constexpr double kShareOfGuesses = 0.1;
  if (!costs.table() || costs.table()->losses().empty()) return true;
  const std::vector<Loss>& losses = costs.table()->losses();
  for (const Loss::Cause cause : {Loss::Cause::Rank, Loss::Cause::Trips, Loss::Cause::Misfit}) {
    if (std::ranges::count(losses, cause, &Loss::cause) > 0) return false;
  }
  double all = 0;
  double guessed = 0;
  for (const Node* node : lowered.graph->nodes()) {
    const Cost cost = costs.of(*node);
    all += cost.seconds();
    guessed += cost.is_guess ? cost.seconds() : 0;
  }
  return guessed <= kShareOfGuesses * all;
}

std::vector<double> costs_in(const Dataflow& flow) {
  std::vector<double> costs;
  costs.reserve(flow.nodes.size());
  for (const Dataflow::Node& node : flow.nodes) costs.push_back(node.cost);
  return costs;
}

void set_costs(const std::vector<double>& costs, Dataflow& flow) {
  for (size_t node = 0; node < costs.size(); ++node)
    flow.nodes[node].cost = std::max(costs[node], Cost().seconds());
}

double sum_of(const std::vector<double>& numbers) { return std::reduce(numbers.begin(), numbers.end()); }

/// The slowest over the mean.
double unevenness(const std::vector<double>& seconds) {
  return std::ranges::max(seconds) / sum_of(seconds) * static_cast<double>(seconds.size());
}

Feed named(const Signature& signature, const Values& inputs) {
  Feed feed;
  for (size_t index = 0; index < inputs.size(); ++index) feed[signature.ports()[index].name] = inputs[index];
  return feed;
}

std::vector<Module> stages_as_models(ModelParts& parts, const std::vector<int>& stage_of) {
  Partition partition(parts.flow());
  partition.divide([&](const Dataflow&, const std::vector<int>&) { return std::vector(stage_of); });
  const std::vector<Partition::Group> groups = partition.groups();
  std::vector<Module> models;
  models.reserve(groups.size());
  for (const Partition::Group& group : groups)
    models.push_back(parts.extract(group, &group == &groups.back()));
  return models;
}

/// Scales the costs in each stage to its share of the measured time, and leaves their sum as it is.
void scale_to(const std::vector<double>& seconds, const std::vector<int>& stage_of, Dataflow& flow) {
  std::vector<double> expected(seconds.size());
  for (size_t node = 0; node < stage_of.size(); ++node) expected[stage_of[node]] += flow.nodes[node].cost;
  const double unit = sum_of(expected) / sum_of(seconds);
  std::vector<double> costs = costs_in(flow);
  for (size_t node = 0; node < stage_of.size(); ++node)
    costs[node] *= seconds[stage_of[node]] * unit / expected[stage_of[node]];
  set_costs(costs, flow);
}

}  // namespace

CostedParts::CostedParts(const Module& module, const TypicalRequest& request)
    : module_(module),
      request_(request),
      costs_(costs_of_request(module, Form::Checked, request.sizes, request.given_inputs())),
      parts_(module, costs_),
      loss_(explain_loss(costs_.table())) {
  if (!module.functions.empty()) count_work_of_calls();
}

void CostedParts::count_work_of_calls() {
  Module flat = clone(module_);
  inline_functions(flat);
  check_and_infer(flat);
  const CostModel costs = costs_of_request(flat, Form::Checked, request_.sizes, request_.given_inputs());
  loss_ = explain_loss(costs.table());
  std::unordered_map<int32_t, Dataflow::Node*> calls;
  const FunctionIndex functions(module_);
  for (size_t index = 0; const Node* node : parts_.nodes()) {
    Dataflow::Node& entry = parts_.flow().nodes[index++];
    if (!functions.callee(*node) || node->origins.empty()) continue;
    entry.cost = Cost().seconds();
    entry.flops = 0;
    entry.is_guess = false;
    calls[node->origins.front()] = &entry;
  }
  for (const Node* node : flat.graph->nodes()) {
    const auto call = node->origins.empty() ? calls.end() : calls.find(node->origins.front());
    if (call == calls.end()) continue;
    const Cost cost = costs.of(*node);
    call->second->cost += cost.seconds();
    call->second->flops += cost.flops;
    call->second->is_guess = call->second->is_guess || cost.is_guess;
  }
}

void CostedParts::share_out(const std::vector<KernelTime>& kernels) {
  set_costs(shares_of(kernels, parts_.nodes(), costs_in(parts_.flow())), parts_.flow());
}

void CostedParts::estimate_kernels() {
  const Module lowered = compile_copy(module_, request_.sizes);
  share_out(estimated_kernels(
      lowered, costs_of_request(lowered, Form::Lowered, request_.sizes, request_.given_inputs())));
  discourage_bad_cuts(lowered);
}

void CostedParts::adopt(const MeasuredCosts& measured, std::vector<std::string>& warnings) {
  std::vector<int> missing;
  bool has_any = false;
  for (int index = 0; const Node* node : parts_.nodes()) {
    const auto found = measured.seconds.find(node->output()->name);
    has_any = has_any || found != measured.seconds.end();
    if (found != measured.seconds.end())
      parts_.flow().nodes[index].cost = found->second;
    else if (!node->is("DequantizeLinear"))  // each of its readers has been given a copy
      missing.push_back(index);
    ++index;
  }
  if (!missing.empty()) {
    const std::string first = parts_.flow().describe(missing.front());
    if (!has_any) fail("the costs are of another model: they have none for {}, or for any other node", first);
    warnings.push_back(text("the costs lack {} nodes, first {}; those are estimated", missing.size(), first));
  }
  discourage_bad_cuts(compile_copy(module_, request_.sizes));
}

std::vector<double> CostedParts::measure_stages(const StageLimits& limits,
                                                std::vector<std::string>& warnings) {
  const Module lowered = compile_copy(module_, request_.sizes);
  const CostModel costs = costs_of_request(lowered, Form::Lowered, request_.sizes, request_.given_inputs());
  const std::vector<double> unfused = costs_in(parts_.flow());
  share_out(estimated_kernels(lowered, costs));
  discourage_bad_cuts(lowered);
  const bool is_known = request_.inputs || (request_.guessed.empty() && may_draw_inputs(lowered, costs));
  // Who gives a request has asked for measurements, and will wait longer for them.
  const double most_seconds = request_.inputs ? 3 : 1;
  if (!is_known || !is_quick_to_load(lowered) || !is_worth_timing(*lowered.graph, costs, most_seconds))
    return {};

  const std::vector<double> estimates = costs_in(parts_.flow());
  const std::vector<int> stage_of = balance(parts_.flow(), limits, Effort::Thorough);
  try {
    const Signature signature(*module_.graph);
    const Values inputs =
        request_.inputs ? *request_.inputs : signature.bind(sample_inputs(signature, request_.sizes, 0));
    const Feed feed = named(signature, inputs);
    // The estimate's cuts are the same on every run, so they stand unless others are clearly better.
    constexpr double kEvenEnough = 1.06;
    constexpr double kClearly = 1.03;
    std::vector<double> seconds = time_parts(stages_as_models(parts_, stage_of), feed);
    if (unevenness(seconds) <= kEvenEnough) return seconds;

    std::vector<double> times =
        shares_of(time_kernels(clone(lowered), request_.sizes, inputs), parts_.nodes(), unfused);
    // Transfers are still in the estimate's seconds.
    const double unit = sum_of(estimates) / sum_of(times);
    for (double& time : times) time *= unit;
    set_costs(times, parts_.flow());
    std::vector<double> settled = settle_stages(limits, feed);
    if (unevenness(settled) * kClearly < unevenness(seconds)) return settled;
    set_costs(estimates, parts_.flow());
    return seconds;
  } catch (const Error& error) {
    warnings.push_back(text("the stages follow estimates, since the model does not run here on {}: {}",
                            request_.inputs ? "the request" : "drawn inputs (--input gives others)",
                            error.what()));
    set_costs(estimates, parts_.flow());
    return {};
  }
}

// A stage that stands alone differs from its kernels' sum: it changes layouts at its ends, and knows less of
// its sizes. ONNX Runtime times only whole parts. So the stages are timed as they would be written, and cut
// again.
std::vector<double> CostedParts::settle_stages(const StageLimits& limits, const Feed& feed) {
  constexpr size_t kMostRounds = 5;
  constexpr double kEvenEnough = 1.04;
  Dataflow& flow = parts_.flow();
  std::vector<double> best_costs;
  std::vector<double> best;
  std::set<std::vector<int>> tried;
  do {
    const std::vector<int> stage_of = balance(flow, limits, Effort::Thorough);
    if (!tried.insert(stage_of).second) break;
    const std::vector<double> seconds = time_parts(stages_as_models(parts_, stage_of), feed);
    if (best.empty() || unevenness(seconds) < unevenness(best)) {
      best = seconds;
      best_costs = costs_in(flow);
    }
    scale_to(seconds, stage_of, flow);
  } while (tried.size() < kMostRounds && unevenness(best) > kEvenEnough);
  set_costs(best_costs, flow);
  return best;
}

void CostedParts::discourage_bad_cuts(const Module& lowered) {
  // The first and the last kernel that do some of a node's work.
  std::unordered_map<int32_t, std::pair<int64_t, int64_t>> kernels;
  for (const Node* node : lowered.graph->nodes()) {
    for (const int32_t origin : node->origins)
      kernels.try_emplace(origin, node->position, 0).first->second.second = node->position;
  }
  const auto kernels_of = [&](const Node* node) {
    const auto found = node->origins.empty() ? kernels.end() : kernels.find(node->origins.front());
    return found == kernels.end() ? std::pair<int64_t, int64_t>(-1, -1) : found->second;
  };
  Dataflow& flow = parts_.flow();
  const double all_work = sum_of(costs_in(flow));
  for (int tensor = 0; tensor < std::ssize(flow.tensors); ++tensor) {
    const Value* value = parts_.value_of(tensor);
    // A carried input has a producer only in the dataflow.
    if (!value || !value->producer() || flow.tensors[tensor].producer == Dataflow::kNone) continue;
    const int64_t kernel = kernels_of(value->producer()).first;
    const auto is_fused = [&](const Use& use) {
      // Shape arithmetic is not run with any kernel.
      return has_trait(*use.node, Trait::ReadsShape) ||
             kernels_of(module_.graph->holder_of(use.node)).second == kernel;
    };
    const bool is_in_kernel = kernel >= 0 && !value->elements && std::ranges::all_of(value->uses(), is_fused);
    if (is_in_kernel || (value->is_tensor() && !value->shape)) flow.tensors[tensor].transfer += all_work;
  }
}

}  // namespace skewline
