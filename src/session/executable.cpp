#include "session/executable.h"

#include "ir/copy.h"
#include "ir/tensor_storage.h"
#include "session/assign_backends.h"

namespace skewline {
namespace {

/// The caller may write to a result, which therefore must not be an input, a weight or another result.
Datum made_exclusive(const Datum& datum) {
  if (datum.kind() == Datum::Kind::Tensor)
    return TensorStorage::is_exclusive(datum.tensor()) ? datum : datum.tensor().clone();
  std::vector<Datum> items;
  for (const Datum& item : datum.items()) items.push_back(made_exclusive(item));
  if (datum.kind() == Datum::Kind::Map) return Datum::map(items[0].tensor(), items[1].tensor());
  return datum.kind() == Datum::Kind::Sequence ? Datum::sequence(std::move(items)) : Datum();
}

}  // namespace

Executable::Executable(const Plan& plan) {
  const Graph& graph = *plan.module.graph;
  std::unordered_map<const Value*, size_t> places;
  const auto place_of = [&](const Value* value) {
    return places.try_emplace(value, places.size()).first->second;
  };
  for (const Value* input : graph.inputs()) place_of(input);

  std::vector<Pipeline::Lane> lanes;
  for (const DeviceSpec& spec : plan.devices) {
    devices_.emplace_back(spec);
    // The lane is the pool's first worker.
    lanes.push_back({spec.threads == std::ssize(spec.cores) ? std::vector{spec.cores.front()} : spec.cores});
  }
  std::vector<Pipeline::Stage> stages;
  for (const Plan::Stage& stage : plan.stages) {
    std::vector<Call>& calls = stages_.emplace_back();
    for (const Part& part : stage.parts) {
      Extract extracted = extract(part);
      Module module;
      module.graph = std::move(extracted.graph);
      module.opsets = plan.module.opsets;
      Call& call = calls.emplace_back(
          backends()[part.front()->placement.backend]->compile(std::move(module), devices_[stage.device]));
      std::ranges::transform(extracted.inputs, std::back_inserter(call.inputs), place_of);
      std::ranges::transform(extracted.outputs, std::back_inserter(call.outputs), place_of);
    }
    stages.push_back({stage.device,
                      [this, index = stages.size()](Pipeline::Values& values) { run_stage(index, values); }});
  }
  for (const Value* output : graph.outputs()) {
    if (output->is_constant())
      outputs_.emplace_back(output->tensor);
    else
      outputs_.emplace_back(places.at(output));
  }
  value_count_ = places.size();
  find_last_uses();
  pipeline_.emplace(std::move(lanes), std::move(stages));
}

void Executable::find_last_uses() {
  std::vector<Call*> last_reader(value_count_);
  for (std::vector<Call>& calls : stages_) {
    for (Call& call : calls) {
      for (const size_t place : call.inputs) last_reader[place] = &call;
    }
  }
  for (const auto& output : outputs_) {
    if (const auto* place = std::get_if<size_t>(&output)) last_reader[*place] = nullptr;
  }
  for (size_t place = 0; place < value_count_; ++place) {
    if (last_reader[place]) last_reader[place]->released.push_back(place);
  }
}

void Executable::run_stage(size_t stage, Pipeline::Values& values) const {
  values.resize(value_count_);
  for (const Call& call : stages_[stage]) {
    std::vector<Datum> arguments;
    arguments.reserve(call.inputs.size());
    for (const size_t place : call.inputs) arguments.push_back(values[place]);
    for (const size_t place : call.released) values[place] = {};
    std::vector<Datum> results = call.program->run(arguments);
    for (size_t index = 0; index < results.size(); ++index)
      values[call.outputs[index]] = std::move(results[index]);
  }
  if (stage + 1 == stages_.size()) values = collect_outputs(std::move(values));
}

Pipeline::Values Executable::collect_outputs(Pipeline::Values values) const {
  Pipeline::Values results;
  for (const auto& output : outputs_) {
    const auto* place = std::get_if<size_t>(&output);
    results.push_back(place ? values[*place] : Datum(std::get<Tensor>(output)));
  }
  values.clear();
  for (Datum& result : results) result = made_exclusive(result);
  return results;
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
