#pragma once

#include "runtime/carried_state.h"
#include "runtime/executor.h"
#include "runtime/kernel_observer.h"
#include "runtime/programs.h"
#include "runtime/transport.h"

namespace skewline {

/// What a plan works with, besides its requests. Each member is needed only by some plans.
struct Bindings {
  Transport* transport = nullptr;
  /// A plan with carried states that is given none starts its own.
  std::shared_ptr<CarriedState> state{};
  std::shared_ptr<KernelObserver> observer{};
  /// The plans of one session share this, if they have a limit.
  std::shared_ptr<MemoryBudget> budget{};
  /// By input, the tensors that all requests share. Those that are accumulators change in place.
  std::vector<Tensor> resident{};
  /// Each takes the place of the backend of its name.
  OwnBackends backends{};
};

/// A plan made real: its programs, the executor, and what each kind of step does. Requests go in as the
/// graph's inputs, and come out as the plan's results.
class Executable final : private Executor::Work {
 public:
  Executable(ExecutionPlan plan, Trace& trace, Bindings bindings = {});

  const ExecutionPlan& plan() const { return plan_; }

  // These are the executor's.
  std::future<Values> submit(Values inputs, int64_t number = 0);
  Values run(Values inputs, int64_t number = 0);
  bool is_idle() const { return executor_.is_idle(); }
  void close() { executor_.close(); }

  /// Runs a plan whose first step receives its requests, until a rank that it listens to leaves. `check` may
  /// change the values of each, or refuse them.
  void serve(const std::function<void(Values&)>& check);

  /// Runs a request, and times each kernel. No other request may be in flight.
  std::vector<KernelTime> profile(Values inputs);

  /// Sends the devices' threads to sleep. No request may be in flight.
  void park();

 private:
  void run(size_t replica, size_t step, int64_t iteration, Iteration& requests) override;
  void rewind() override;

  Values in_slots(Values inputs) const;
  const Datum& value_at(size_t slot, const Values& values) const;
  /// The same, and empties the slot.
  Datum take_value(size_t slot, Values& values) const;
  /// For the calls of the step `reader`.
  void upload(size_t replica, size_t reader, const std::vector<Transfer>& uploads, Values& values);
  void download_all(size_t replica, const Step& step, Values& values) const;
  const Provider& provider_of(size_t replica, const Step& step) const;
  void compute(size_t replica, size_t index, int64_t iteration, Iteration& requests);
  void call_program(Program& program, const Call& call, Values& values);
  void send(const std::vector<Route>& routes, Request& request);
  std::exception_ptr receive(const std::vector<Route>& routes, Values& values);
  void finish(Values& values);

  const ExecutionPlan plan_;
  Bindings bindings_;
  /// By slot, or empty if there are none.
  std::vector<Datum> shared_values_;
  /// From the slot of each accumulator's new value to the tensor that it is written over.
  std::unordered_map<size_t, Tensor> accumulators_;
  bool has_repeated_results_ = false;
  /// The requests that went to other ranks, and have not come back.
  std::atomic<int64_t> unanswered_ = 0;
  Programs programs_;
  /// It comes last, so that its threads end before what they use does.
  Executor executor_;
};

}  // namespace skewline
