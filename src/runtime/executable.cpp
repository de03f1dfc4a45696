#include "runtime/executable.h"

#include <algorithm>
#include <set>

#include "backends/device_tensor.h"
#include "base/fail.h"
#include "device/supervision.h"
#include "runtime/device_state.h"

namespace skewline {
namespace {

using Kind = Step::Kind;

bool have_all_failed(const Iteration& requests) {
  return std::ranges::all_of(requests, &Request::has_failed);
}

/// Has a device report its kernels for as long as this lives.
class Profiling {
 public:
  Profiling(Device& device, std::vector<KernelTime>& times) : device_(device) { device.profile = &times; }
  Profiling(const Profiling&) = delete;
  Profiling& operator=(const Profiling&) = delete;
  ~Profiling() { device_.profile = nullptr; }

 private:
  Device& device_;
};

void accumulate(const Tensor& next, Tensor& home) {
  if (next.byte_size() != home.byte_size()) fail("the gradient of a weight does not have its shape");
  // Nearly always, the program has written it there.
  if (next.bytes().data() != home.bytes().data())
    std::ranges::copy(next.bytes(), home.mutable_bytes().begin());
}

}  // namespace

Executable::Executable(ExecutionPlan plan, Trace& trace, Bindings bindings)
    : plan_(std::move(plan)),
      bindings_(std::move(bindings)),
      programs_(plan_, bindings_.budget, bindings_.backends),
      executor_(plan_.timetable, *this, trace) {
  const Slots& slots = plan_.slots;
  if (slots.version && !bindings_.state)
    bindings_.state = std::make_shared<CarriedState>(plan_.mapping.state_ports);
  if (!bindings_.resident.empty() || !slots.constants.empty()) shared_values_.resize(slots.count);
  for (size_t slot = 0; slot < bindings_.resident.size(); ++slot) {
    if (bindings_.resident[slot]) shared_values_[slot] = bindings_.resident[slot];
  }
  for (const auto& [slot, tensor] : slots.constants) shared_values_[slot] = tensor;
  has_repeated_results_ = std::set(slots.results.begin(), slots.results.end()).size() < slots.results.size();
  for (const auto& [input, output] : slots.accumulators) accumulators_[output] = bindings_.resident[input];
}

// The results will be gathered behind the slots, which saves a request an allocation.
Values Executable::in_slots(Values inputs) const {
  inputs.reserve(plan_.slots.count + plan_.slots.results.size());
  inputs.resize(plan_.slots.count);
  return inputs;
}

std::future<Values> Executable::submit(Values inputs, int64_t number) {
  return executor_.submit(in_slots(std::move(inputs)), number);
}

Values Executable::run(Values inputs, int64_t number) {
  return executor_.run(in_slots(std::move(inputs)), number);
}

void Executable::serve(const std::function<void(Values&)>& check) {
  std::future<Values> last;
  try {
    for (int64_t number = 0;; ++number) {
      Request request(Values(plan_.slots.count), number);
      request.fail(receive(plan_.timetable.steps.front().routes.front(), request.values));
      request.attempt([&] { check(request.values); });
      last = executor_.submit(std::move(request.values), number, request.failure());
    }
  } catch (const RankHasLeft&) {
    if (last.valid()) last.wait();
  }
}

std::vector<KernelTime> Executable::profile(Values inputs) {
  std::vector<KernelTime> times;
  std::deque<Profiling> profiling;
  for (Device& device : programs_.devices()) profiling.emplace_back(device, times);
  submit(std::move(inputs)).wait();
  return times;
}

void Executable::park() {
  for (Device& device : programs_.devices()) device.pool().park();
}

void Executable::run(size_t replica, size_t index, int64_t iteration, Iteration& requests) {
  const Step& step = plan_.timetable.steps[index];
  if (step.kind == Kind::LoadWeights) {
    if (!have_all_failed(requests)) programs_.load(step.prepares, iteration);
    return;
  }
  for (Request& request : requests) {
    if (!plan_.timetable.is_speculative) break;
    Datum& version = request.values[plan_.slots.version.value()];
    if (version.kind() == Datum::Kind::None) version = bindings_.state->next_version();
  }
  if (step.kind == Kind::Compute) compute(replica, index, iteration, requests);
  for (Request& request : requests) {
    Values& values = request.values;
    if (step.kind == Kind::Upload) {
      request.attempt([&] { upload(replica, step.prepares, step.uploads, values); });
    } else if (step.kind == Kind::Download) {
      request.attempt([&] { download_all(replica, step, values); });
    } else if (step.kind == Kind::Send) {
      send(step.routes[replica], request);
      ++unanswered_;
    } else if (step.kind == Kind::Receive) {
      --unanswered_;
      request.fail(receive(step.routes[replica], values));
    }
    for (const size_t slot : step.released) values[slot] = {};
    if (index + 2 == plan_.timetable.steps.size()) request.attempt([&] { finish(values); });
  }
}

void Executable::rewind() {
  bindings_.state->rewind();
  programs_.drop_loaded();
  // The answers that are still to come rest on a state that does not count.
  const Step& final_step = plan_.timetable.steps.end()[-2];
  try {
    for (Values discarded(plan_.slots.count); unanswered_ > 0; --unanswered_)
      receive(final_step.routes.front(), discarded);
  } catch (const RankHasLeft&) {
    unanswered_ = 0;
  }
}

const Datum& Executable::value_at(size_t slot, const Values& values) const {
  return !shared_values_.empty() && shared_values_[slot].kind() != Datum::Kind::None ? shared_values_[slot]
                                                                                     : values[slot];
}

Datum Executable::take_value(size_t slot, Values& values) const {
  return values[slot].kind() == Datum::Kind::None ? value_at(slot, values) : std::exchange(values[slot], {});
}

void Executable::upload(size_t replica, size_t reader, const std::vector<Transfer>& uploads, Values& values) {
  for (const Transfer& transfer : uploads) {
    const Datum& value = value_at(transfer.from, values);
    const std::optional<Datum> kept =
        still_on_device(value, provider_of(replica, plan_.timetable.steps[reader]));
    values[transfer.to] =
        kept ? *kept : programs_.resident(replica, reader, transfer.call).upload(transfer.port, value);
  }
}

void Executable::download_all(size_t replica, const Step& step, Values& values) const {
  for (const Transfer& transfer : step.downloads) {
    const Datum& value = values[transfer.from];
    values[transfer.to] =
        transfer.is_lazy ? download_lazily(value, provider_of(replica, step)) : download(value);
  }
}

const Provider& Executable::provider_of(size_t replica, const Step& step) const {
  const DeviceLayout& layout = plan_.mapping.layout;
  return layout.devices[layout.device_of(replica, step.stage)].provider.value();
}

void Executable::compute(size_t replica, size_t index, int64_t iteration, Iteration& requests) {
  const Step& step = plan_.timetable.steps[index];
  const Slots& slots = plan_.slots;
  const auto for_each_request = [&](const auto& work) {
    for (Request& request : requests) request.attempt([&] { work(request.values); });
  };
  const std::unique_ptr<Program> streamed = step.is_streamed ? programs_.take(index, iteration) : nullptr;
  Device& device = programs_.device_of(replica, step);
  std::optional<Profiling> for_caller;
  if (auto& times = Supervision::of_this_thread().times) for_caller.emplace(device, *times);
  KernelObserver* observer = bindings_.observer.get();
  const bool is_timed = observer && replica == 0 && !device.profile && observer->wants_more(step.stage);

  for (const size_t carry : step.reads_states) {
    for_each_request([&](Values& values) {
      bindings_.state->read(carry, values[slots.version.value()], values[slots.states[carry].input]);
    });
  }
  for_each_request([&](Values& values) { upload(replica, index, step.uploads, values); });
  for (size_t place = 0; place < step.calls.size(); ++place) {
    for_each_request([&](Values& values) {
      const Call& call = step.calls[place];
      Program& program = step.is_streamed ? *streamed : programs_.resident(replica, index, place);
      if (!is_timed) return call_program(program, call, values);
      std::vector<KernelTime> times;
      const Profiling profiling(device, times);
      call_program(program, call, values);
      for (const KernelTime& time : times)
        observer->observe(step.stage, *call.nodes[time.node], time.seconds * device.spec().threads);
    });
  }
  for_each_request([&](Values& values) { download_all(replica, step, values); });
  if (step.ends_stage) for_each_request([&](Values&) { plan_.mapping.files.require_intact(); });
  for (const size_t carry : step.writes_states) {
    for_each_request([&](Values& values) {
      bindings_.state->write(carry, values[slots.version.value()], values[slots.states[carry].output]);
    });
  }
  if (is_timed && step.ends_stage) for_each_request([&](Values&) { observer->end_request(step.stage); });
}

void Executable::call_program(Program& program, const Call& call, Values& values) {
  const auto take = [&](size_t slot) {
    return std::ranges::binary_search(call.released, slot) ? take_value(slot, values)
                                                           : value_at(slot, values);
  };
  std::vector<Datum> arguments;
  arguments.reserve(call.inputs.size());
  for (const size_t slot : call.inputs) arguments.push_back(take(slot));
  std::vector<Datum> results = program.run(arguments);
  for (size_t index = 0; index < results.size(); ++index) {
    if (const auto home = accumulators_.find(call.outputs[index]); home != accumulators_.end())
      accumulate(results[index].tensor(), home->second);
    else
      values[call.outputs[index]] = std::move(results[index]);
  }
}

// A request that has failed still sends and receives, so that no rank waits for ever and no message is left.
void Executable::send(const std::vector<Route>& routes, Request& request) {
  // Another rank may still be reading an input when the caller hears of a failure, and frees it.
  request.attempt([&] {
    for (const Route& route : routes) {
      for (const size_t slot : route.slots) {
        if (slot < plan_.slots.inputs) make_exclusive(request.values[slot]);
      }
    }
  });
  for (const Route& route : routes) {
    Message message{.failure = request.failure()};
    for (size_t index = 0; index < route.slots.size() && !message.failure; ++index)
      message.values.push_back(value_at(route.slots[index], request.values));
    bindings_.transport->send(route.rank, route.channel, std::move(message));
  }
}

std::exception_ptr Executable::receive(const std::vector<Route>& routes, Values& values) {
  std::exception_ptr failure;
  for (const Route& route : routes) {
    Message message = bindings_.transport->receive(route.rank, route.channel);
    if (!failure) failure = message.failure;
    for (size_t index = 0; index < message.values.size(); ++index)
      values[route.slots.at(index)] = std::move(message.values[index]);
  }
  return failure;
}

void Executable::finish(Values& values) {
  std::optional<Datum> version;
  if (plan_.timetable.is_speculative) version = std::move(values[plan_.slots.version.value()]);
  for (const size_t slot : plan_.slots.results)
    values.push_back(has_repeated_results_ ? value_at(slot, values) : take_value(slot, values));
  values.erase(values.begin(), values.begin() + static_cast<std::ptrdiff_t>(plan_.slots.count));
  // The caller may write to a result, which therefore must not be an input, a weight or another result.
  for (Datum& result : values) make_exclusive(result);
  if (version) bindings_.state->commit(*version);
}

}  // namespace skewline
