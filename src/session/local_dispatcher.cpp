#include <thread>

#include "backends/runner/runner_backend.h"
#include "base/fail.h"
#include "base/fork.h"
#include "measure/cut_review.h"
#include "measure/device_speed.h"
#include "measure/measured_plan.h"
#include "planner/plan_summary.h"
#include "runtime/executable.h"
#include "session/adapted_module.h"
#include "session/compiled/opening.h"
#include "session/dispatcher.h"

namespace skewline {
namespace {

class LocalDispatcher final : public Dispatcher {
 public:
  LocalDispatcher(ModelSource model, const SessionOptions& options, Trace& trace, const Module* adapted)
      : options_(options),
        prepared_(adapted ? prepare_adapted(*adapted)
                          : compiled::open_or_prepare(std::move(model), options, origin_)),
        layout_(measured_layout(prepared_, options)),
        trace_(trace) {
    if (adapted) origin_.description = compiled::adopt_packings(prepared_, options);
    const NamedSizes sizes = signature().typical_sizes(options.hints);
    const ExecutionPlan plan = first_plan(sizes);
    const ExecutionPlan for_streams = for_throughput(plan, options_);
    std::exchange(origin_.finish_checks, {})();
    runners_ = {open_runners(*prepared_.module.graph, options.runners, layout_.replicas)};
    stream_depth_ = for_streams.timetable.requests_in_flight();
    state_ = std::make_shared<CarriedState>(plan.mapping.state_ports);
    // Where to cut depends on sizes, and the first request knows those better than any default. Unlike
    // devices are timed on it.
    const bool has_cuts = plan.mapping.stages.size() > 1 || has_budget();
    if ((!has_cuts || sizes.size() == options.hints.size()) &&
        !is_worth_a_trial(prepared_, options_, plan.mapping))
      adopt(plan, for_streams);
    else
      described_ = plan.mapping;
  }

  const Signature& signature() const override { return prepared_.signature; }
  size_t stage_count() const override { return layout_.device_of_stage.size(); }
  size_t stream_depth() const override { return stream_depth_; }

  Results run(std::vector<Datum> inputs, int64_t number) override {
    const std::shared_ptr<Executable> chosen = executable(inputs, Goal::Latency);
    return chosen->run(std::move(inputs), number);
  }

  std::future<Results> submit(std::vector<Datum> inputs, int64_t number) override {
    const std::shared_ptr<Executable> chosen = executable(inputs, Goal::Throughput);
    return chosen->submit(std::move(inputs), number);
  }

  std::vector<KernelTime> profile(std::vector<Datum> inputs) override {
    return executable(inputs, Goal::Latency)->profile(inputs);
  }

  std::string describe() const override {
    const std::scoped_lock lock(mutex_);
    return summary() + description_ + origin_.description;
  }

  void close() override {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    // A caller may still hold one, and must not be left waiting.
    for (std::shared_ptr<Executable>* executable : {&main_, &for_streams_, &retired_}) {
      if (*executable && !process_.is_inherited()) (*executable)->close();
      executable->reset();
    }
    stream_plan_.reset();
    // The mapping holds the model.
    description_.insert(0, summary());
    described_.reset();
    if (!process_.is_inherited()) runners_.clear();
  }

 private:
  std::string summary() const { return described_ ? PlanSummary(*described_).to_string() : ""; }
  bool has_budget() const { return options_.max_memory > 0; }
  /// Each plan sets its own limit.
  std::shared_ptr<MemoryBudget> fresh_budget() const {
    return has_budget() ? std::make_shared<MemoryBudget>(0) : nullptr;
  }
  ExecutionPlan plan_for(const NamedSizes& sizes) const {
    return make_plan(prepared_, options_, sizes, layout_);
  }

  /// A budget is refused at once only if no request could fit into it.
  ExecutionPlan first_plan(const NamedSizes& typical) const try {
    return plan_for(typical);
  } catch (const OptionError& refusal) {
    if (!has_budget()) throw;
    try {
      return plan_for(signature().typical_sizes(options_.hints, 1, 1));
    } catch (const OptionError&) {
      throw OptionError(refusal.what());
    }
  }

  std::shared_ptr<Executable> executable(const std::vector<Datum>& inputs, Goal goal) {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) fail("the session was closed");
    if (process_.is_inherited()) restart_after_fork();
    if (!main_ || has_budget()) make_room_for(inputs);
    refine();
    if (goal == Goal::Latency || !stream_plan_) return main_;
    if (!for_streams_) for_streams_ = start(*stream_plan_);
    return for_streams_;
  }

  std::shared_ptr<Executable> start(const ExecutionPlan& plan) {
    return make_threaded<Executable>(plan, trace_,
                                     Bindings{.state = state_,
                                              .observer = review_ ? review_->timer() : nullptr,
                                              .budget = budget_,
                                              .backends = runners_});
  }

  /// The child starts the same plan on threads of its own. It shares the packed weights with its parent.
  void restart_after_fork() {
    if (main_ && !main_->plan().mapping.carries.empty() && !main_->is_idle())
      fail("the process was forked while a request was changing the session's carried state");
    review_.reset();
    budget_ = fresh_budget();
    if (main_) main_ = start(main_->plan());
    for_streams_.reset();
    retired_.reset();
    process_ = {};
  }

  /// Under a budget, a request that is larger than the plan allows for gets a new plan. That is for all the
  /// sizes so far if they fit together, so that requests of two shapes do not take turns at planning.
  void make_room_for(const std::vector<Datum>& inputs) {
    const NamedSizes given = signature().sizes_of(inputs);
    NamedSizes own = has_budget() ? given : options_.hints;
    own.merge(NamedSizes(has_budget() ? options_.hints : given));
    NamedSizes all = main_ ? main_->plan().mapping.sizes : options_.hints;
    for (const auto& [name, size] : own) all[name] = std::max(all[name], size);
    if (main_ && all == main_->plan().mapping.sizes) return;
    const auto plan_for_either = [&] {
      try {
        return plan_for(all);
      } catch (const OptionError&) {
        if (all == own) throw;
        return plan_for(own);
      }
    };
    replace_plan(after_trial(prepared_, options_, plan_for_either(), inputs));
  }

  void replace_plan(const ExecutionPlan& plan) {
    // Where all weights stay, the new plan shares them with the old.
    std::vector<std::shared_ptr<Executable>> kept;
    for (std::shared_ptr<Executable>* old : {&main_, &for_streams_}) {
      while (*old && (old->use_count() > 1 || !(*old)->is_idle()))
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (!plan.mapping.streaming && !needs_onnx_runtime(plan.mapping)) kept.push_back(*old);
      old->reset();
    }
    adopt(plan, for_throughput(plan, options_));
  }

  void adopt(const ExecutionPlan& plan, const ExecutionPlan& for_streams) {
    const Mapping& mapping = plan.mapping;
    described_ = mapping;
    description_.clear();
    stream_plan_.reset();
    const Mapping& streaming = for_streams.mapping;
    if (const size_t lanes = streaming.layout.devices.size(); lanes != mapping.layout.devices.size()) {
      description_ = text("A stream runs on {} {}: {}.\n", lanes,
                          streaming.stages.size() > 1 ? "stages" : "replicas", streaming.reason);
      stream_plan_.emplace(for_streams);
    }
    // ONNX Runtime does not time single nodes, and a state cannot pass between plans that both have requests.
    const bool may_recut = mapping.layout.devices.size() > mapping.layout.replicas &&
                           given_stages(prepared_.module) == 0 && mapping.carries.empty() &&
                           !needs_onnx_runtime(mapping) && !has_budget();
    review_ = may_recut ? std::make_unique<CutReview>(mapping.stages.size()) : nullptr;
    main_ = start(plan);
    if (!has_budget()) prepared_.module = {};
  }

  /// Requests in flight finish on the old cuts. The packed weights are shared, so the change costs little.
  void refine() {
    if (retired_ && retired_.use_count() == 1 && retired_->is_idle()) retired_.reset();
    if (retired_ || !review_) return;
    if (const std::optional<ExecutionPlan> better = review_->before_request(main_->plan())) {
      described_ = better->mapping;
      retired_ = std::exchange(main_, start(*better));
    }
  }

  SessionOptions options_;
  compiled::Origin origin_;
  Prepared prepared_;
  DeviceLayout layout_;
  Trace& trace_;
  OwnBackends runners_;
  size_t stream_depth_ = 0;
  std::shared_ptr<CarriedState> state_;
  std::shared_ptr<MemoryBudget> budget_ = fresh_budget();

  mutable ForkSafeMutex mutex_;
  ProcessMark process_;
  /// Summing it up would cost a small model a twentieth of its start.
  std::optional<Mapping> described_;
  /// What follows that summary.
  std::string description_;
  bool is_closed_ = false;
  /// It is set if the main plan's cuts may move.
  std::unique_ptr<CutReview> review_;
  /// It is set only where streams are better off with other replicas or stages than lone requests.
  std::optional<ExecutionPlan> stream_plan_;
  std::shared_ptr<Executable> main_;
  std::shared_ptr<Executable> for_streams_;
  std::shared_ptr<Executable> retired_;
};

}  // namespace

std::shared_ptr<Dispatcher> dispatch_locally(ModelSource model, const SessionOptions& options, Trace& trace,
                                             const Module* adapted) {
  return std::make_shared<LocalDispatcher>(std::move(model), options, trace, adapted);
}

}  // namespace skewline
