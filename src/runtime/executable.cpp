#include "runtime/executable.h"

#include <algorithm>

#include "base/text.h"
#include "compiler/assign_backends.h"
#include "ir/copy.h"
#include "planner/table_reader.h"
#include "schedule/schedule.h"

namespace skewline {

Executable::Executable(Plan plan, Trace& trace, bool measures)
    : plan_(std::move(plan)),
      stages_(plan_.stages.size()),
      states_(plan_.stages.size()),
      timers_(measures ? stages_.size() : 0) {
  const Graph& graph = *plan_.module->graph;
  for (const DeviceSpec& spec : plan_.layout.devices)
    devices_.emplace_back(spec).loads_while_running = plan_.streaming.has_value();
  for (const Value* input : graph.inputs()) place_of(input);
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    if (plan_.streaming) weights_.emplace_back(text("weights of stage {}", stage), trace);
    for (const Part& part : plan_.stages[stage]) add_call(part, stage);
  }
  for (const Value* output : graph.outputs()) {
    if (output->is_constant())
      outputs_.emplace_back(output->tensor);
    else
      outputs_.emplace_back(places_.at(output));
  }
  for (size_t index = 0; const Carry& carry : plan_.carries) {
    const Value* output = graph.outputs()[carry.output];
    states_[output->producer()->placement.stage].emplace_back(plan_.state_ports[index++], carry.input,
                                                              places_.at(output));
  }
  find_last_uses();
  value_count_ = places_.size();
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    // A state is not there before its stage is free.
    if (stages_[stage].empty() || !states_[stage].empty()) continue;
    Call& first = stages_[stage].front();
    const auto uploads = [](const std::unique_ptr<Program>& program) { return program->uploads(); };
    if (!first.load && std::ranges::all_of(first.programs, uploads))
      first.released.push_back(first.upload.emplace(value_count_++));
  }
  start_pipeline(trace);
}

void Executable::add_call(const Part& part, size_t stage) {
  Call& call = stages_[stage].emplace_back(&part);
  const Extract extracted = extract(part);
  for (const Value* input : extracted.inputs) call.inputs.push_back(place_of(input));
  for (const Value* output : extracted.outputs) call.outputs.push_back(place_of(output));
  if (plan_.streaming && plan_.streaming->parts.contains(part.front())) {
    call.load = weights_[stage].add([this, &part] { return compile(part, 0); });
    return;
  }
  for (size_t replica = 0; replica < plan_.layout.replicas; ++replica)
    call.programs.push_back(compile(part, replica));
}

std::unique_ptr<Program> Executable::compile(const Part& part, size_t replica) {
  if (plan_.streaming && reads_a_table(*part.front())) return compile_table_reader(*part.front());
  Module module{.graph = extract(part).graph, .opsets = plan_.module->opsets};
  const Placement& placement = part.front()->placement;
  if (plan_.streaming && plan_.streaming->parts.contains(part.front())) borrow_weights(*module.graph);
  std::unique_ptr<Program> program = backends()[placement.backend]->compile(
      std::move(module), devices_[plan_.layout.device_of(replica, placement.stage)]);
  if (plan_.streaming) plan_.files.release_pages();
  return program;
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
  const size_t group = plan_.streaming ? plan_.streaming->group : 1;
  std::vector<std::vector<Pipeline::Stage>> replicas(plan_.layout.replicas);
  for (size_t replica = 0; replica < replicas.size(); ++replica) {
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      const size_t device = plan_.layout.device_of(replica, stage);
      const size_t depth = std::max<size_t>(schedule.depth_before(static_cast<int>(stage)), group);
      if (!stages_[stage].empty() && stages_[stage].front().upload) {
        replicas[replica].push_back(
            {lanes.size(),
             std::bind_front(&Executable::upload, this, replica, std::cref(stages_[stage].front())), depth,
             text("copy to stage {}", stage)});
        lanes.push_back({{}, text("copies to {}", plan_.layout.devices[device].name)});
      }
      replicas[replica].push_back({device,
                                   {},
                                   depth,
                                   text("stage {}", stage),
                                   std::bind_front(&Executable::run_stage, this, replica, stage),
                                   group});
    }
  }
  pipeline_.emplace(std::move(lanes), std::move(replicas), trace);
}

std::vector<Datum> Executable::arguments_of(const Call& call, const Pipeline::Values& values) {
  std::vector<Datum> arguments;
  arguments.reserve(call.inputs.size() + 1);
  for (const size_t place : call.inputs) arguments.push_back(values[place]);
  return arguments;
}

void Executable::upload(size_t replica, const Call& call, Pipeline::Values& values) const {
  values.resize(value_count_);
  values[call.upload.value()] = call.programs[replica]->upload(arguments_of(call, values));
}

void Executable::run_stage(size_t replica, size_t stage, std::span<Pipeline::Job> jobs) {
  const auto for_each_request = [&](const auto& work) {
    for (Pipeline::Job& job : jobs) {
      try {
        if (!job.failure) work(job.values);
      } catch (...) {
        job.failure = std::current_exception();
      }
    }
  };
  for_each_request([&](Pipeline::Values& values) {
    values.resize(value_count_);
    for (const CarriedState& state : states_[stage]) state.lend_to(values);
  });
  Device& device = devices_[plan_.layout.device_of(replica, stage)];
  StageTimer* timer = replica == 0 && !timers_.empty() && !device.profile && timers_[stage].wants_more()
                          ? &timers_[stage]
                          : nullptr;
  for (const Call& call : stages_[stage]) {
    if (std::ranges::all_of(jobs, [](const Pipeline::Job& job) { return job.failure != nullptr; })) return;
    const std::unique_ptr<Program> loaded = call.load ? weights_[stage].take(*call.load) : nullptr;
    Program& program = loaded ? *loaded : *call.programs[replica];
    for_each_request([&](Pipeline::Values& values) {
      std::vector<Datum> arguments = arguments_of(call, values);
      if (call.upload) arguments.push_back(values[*call.upload]);
      for (const size_t place : call.released) values[place] = {};
      std::vector<Datum> results =
          timer ? timer->run(program, *call.part, arguments, device) : program.run(arguments);
      for (size_t index = 0; index < results.size(); ++index)
        values[call.outputs[index]] = std::move(results[index]);
    });
  }
  for_each_request([&](Pipeline::Values& values) {
    if (timer) timer->end_request();
    for (const CarriedState& state : states_[stage]) state.check(values);
    for (CarriedState& state : states_[stage]) state.take_from(values);
    if (stage + 1 == stages_.size()) values = collect_outputs(std::move(values));
  });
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
