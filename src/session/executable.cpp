#include "session/executable.h"

#include <algorithm>

#include "base/text.h"
#include "ir/copy.h"
#include "pipeline/schedule.h"
#include "session/assign_backends.h"

namespace skewline {

Executable::Executable(Plan plan, Trace& trace, bool measures)
    : plan_(std::move(plan)),
      stages_(plan_.stages.size()),
      states_(plan_.stages.size()),
      timers_(measures ? stages_.size() : 0) {
  const Graph& graph = *plan_.module->graph;
  for (const DeviceSpec& spec : plan_.layout.devices) devices_.emplace_back(spec);
  for (const Value* input : graph.inputs()) place_of(input);
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    for (const Part& part : plan_.stages[stage]) add_call(part, stage);
  }
  for (const Value* output : graph.outputs()) {
    if (output->is_constant())
      outputs_.emplace_back(output->tensor);
    else
      outputs_.emplace_back(places_.at(output));
  }
  for (const Carry& carry : plan_.carries) {
    const Value* output = graph.outputs()[carry.output];
    states_[output->producer()->placement.stage].emplace_back(graph.input_ports()[carry.input], carry.input,
                                                              places_.at(output));
  }
  find_last_uses();
  start_pipeline(trace);
}

void Executable::add_call(const Part& part, size_t stage) {
  Call& call = stages_[stage].emplace_back(&part);
  for (size_t replica = 0; replica < plan_.layout.replicas; ++replica) {
    Extract extracted = extract(part);
    call.programs.push_back(backends()[part.front()->placement.backend]->compile(
        {.graph = std::move(extracted.graph), .opsets = plan_.module->opsets},
        devices_[plan_.layout.device_of(replica, stage)]));
    if (replica > 0) continue;
    for (const Value* input : extracted.inputs) call.inputs.push_back(place_of(input));
    for (const Value* output : extracted.outputs) call.outputs.push_back(place_of(output));
  }
}

void Executable::find_last_uses() {
  std::vector<Call*> last_reader(places_.size());
  for (std::vector<Call>& calls : stages_) {
    for (Call& call : calls) {
      for (const size_t place : call.inputs) last_reader[place] = &call;
    }
  }
  for (const auto& output : outputs_) {
    if (const auto* place = std::get_if<size_t>(&output)) last_reader[*place] = nullptr;
  }
  for (size_t place = 0; place < last_reader.size(); ++place) {
    if (last_reader[place]) last_reader[place]->released.push_back(place);
  }
}

void Executable::start_pipeline(Trace& trace) {
  std::vector<Pipeline::Lane> lanes;
  for (const DeviceSpec& spec : plan_.layout.devices) {
    // The lane is the pool's first worker.
    lanes.push_back({spec.threads == std::ssize(spec.cores) ? std::vector{spec.cores.front()} : spec.cores,
                     text("lane {} on {}", lanes.size(), spec.name)});
  }
  const StreamSchedule schedule(static_cast<int>(stages_.size()), true);
  std::vector<std::vector<Pipeline::Stage>> replicas(plan_.layout.replicas);
  for (size_t replica = 0; replica < replicas.size(); ++replica) {
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      replicas[replica].push_back({plan_.layout.device_of(replica, stage),
                                   std::bind_front(&Executable::run_stage, this, replica, stage),
                                   static_cast<size_t>(schedule.depth_before(static_cast<int>(stage))),
                                   text("stage {}", stage)});
    }
  }
  pipeline_.emplace(std::move(lanes), std::move(replicas), trace);
}

void Executable::run_stage(size_t replica, size_t stage, Pipeline::Values& values) {
  values.resize(places_.size());
  for (const CarriedState& state : states_[stage]) state.lend_to(values);
  Device& device = devices_[plan_.layout.device_of(replica, stage)];
  StageTimer* timer = replica == 0 && !timers_.empty() && !device.profile && timers_[stage].wants_more()
                          ? &timers_[stage]
                          : nullptr;
  for (const Call& call : stages_[stage]) {
    std::vector<Datum> arguments;
    arguments.reserve(call.inputs.size());
    for (const size_t place : call.inputs) arguments.push_back(values[place]);
    for (const size_t place : call.released) values[place] = {};
    Program& program = *call.programs[replica];
    std::vector<Datum> results =
        timer ? timer->run(program, *call.part, arguments, device) : program.run(arguments);
    for (size_t index = 0; index < results.size(); ++index)
      values[call.outputs[index]] = std::move(results[index]);
  }
  if (timer) timer->end_request();
  for (const CarriedState& state : states_[stage]) state.check(values);
  for (CarriedState& state : states_[stage]) state.take_from(values);
  if (stage + 1 == stages_.size()) values = collect_outputs(std::move(values));
}

Pipeline::Values Executable::collect_outputs(Pipeline::Values values) const {
  Pipeline::Values results;
  for (const auto& output : outputs_) {
    const auto* place = std::get_if<size_t>(&output);
    results.push_back(place ? values[*place] : Datum(std::get<Tensor>(output)));
  }
  values.clear();
  // The caller may write to a result, which therefore must not be an input, a weight or another result.
  for (Datum& result : results) result = made_exclusive(result);
  return results;
}

std::optional<std::unordered_map<const Node*, double>> Executable::take_measurements() {
  if (has_given_measurements_ || timers_.empty() || std::ranges::any_of(timers_, &StageTimer::wants_more))
    return std::nullopt;
  has_given_measurements_ = true;
  std::unordered_map<const Node*, double> seconds;
  for (const StageTimer& timer : timers_) seconds.merge(timer.medians());
  return seconds;
}

std::vector<KernelTime> Executable::profile(Pipeline::Values inputs) {
  std::vector<KernelTime> times;
  const auto report_to = [&](std::vector<KernelTime>* target) {
    for (Device& device : devices_) device.profile = target;
  };
  report_to(&times);
  const std::future<Pipeline::Values> done = pipeline_->submit(std::move(inputs));
  done.wait();
  report_to(nullptr);
  return times;
}

}  // namespace skewline
