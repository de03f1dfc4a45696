#include <mutex>

#include "base/fail.h"
#include "planner/plan_summary.h"
#include "runtime/executable.h"
#include "schedule/schedule.h"
#include "session/runner.h"

namespace skewline {
namespace {

class LocalRunner final : public Runner {
 public:
  LocalRunner(ModelSource model, const SessionOptions& options, Trace& trace)
      : options_(options), prepared_(prepare(std::move(model), options.carry)), trace_(trace) {
    const NamedSizes sizes = signature().typical_sizes(options.hints);
    Plan plan = first_plan(sizes);
    stream_depth_ = for_throughput(plan, options_).layout.replicas *
                    (plan.streaming ? plan.streaming->group : 1) *
                    StreamSchedule(static_cast<int>(plan.stages.size()), true).requests_in_flight();
    description_ = PlanSummary(plan).to_string();
    // Where to cut depends on sizes, and the first request knows those better than any default.
    const bool has_cuts = plan.stages.size() > 1 || options.max_memory > 0;
    if (!has_cuts || sizes.size() == options.hints.size()) compile(std::move(plan));
  }

  const Signature& signature() const override { return prepared_.signature; }
  size_t stream_depth() const override { return stream_depth_; }

  Results run(std::vector<Datum> inputs, int64_t number) override {
    const std::shared_ptr<Executable> chosen = executable(inputs, Goal::Latency);
    // A state passes from request to request in the order of their coming.
    return chosen->plan().carries.empty() ? chosen->pipeline().run(std::move(inputs), number)
                                          : chosen->pipeline().submit(std::move(inputs), number).get();
  }

  std::future<Results> submit(std::vector<Datum> inputs, int64_t number) override {
    const std::shared_ptr<Executable> chosen = executable(inputs, Goal::Throughput);
    return chosen->pipeline().submit(std::move(inputs), number);
  }

  std::vector<KernelTime> profile(std::vector<Datum> inputs) override {
    return executable(inputs, Goal::Latency)->profile(inputs);
  }

  std::string describe() const override {
    const std::scoped_lock lock(mutex_);
    return description_;
  }

  void close() override {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    // A caller may still hold one, and must not be left waiting.
    for (std::shared_ptr<Executable>* executable : {&main_, &for_streams_, &retired_}) {
      if (*executable) std::exchange(*executable, nullptr)->pipeline().close();
    }
    stream_plan_.reset();
  }

 private:
  /// A budget is refused at once only if no request could fit into it.
  Plan first_plan(const NamedSizes& typical) const try {
    return make_plan(prepared_, options_, typical);
  } catch (const OptionError& refusal) {
    if (options_.max_memory == 0) throw;
    try {
      return make_plan(prepared_, options_, signature().typical_sizes(options_.hints, 1, 1));
    } catch (const OptionError&) {
      throw OptionError(refusal.what());
    }
  }

  std::shared_ptr<Executable> executable(const std::vector<Datum>& inputs, Goal goal) {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) fail("the session was closed");
    if (!main_ || plans_for_growth()) plan_for(signature().sizes_of(inputs));
    refine();
    if (goal == Goal::Latency || !stream_plan_) return main_;
    if (!for_streams_) for_streams_ = std::make_shared<Executable>(*stream_plan_, trace_, false);
    return for_streams_;
  }

  /// A state lives in its executable, and cannot move to another.
  bool plans_for_growth() const { return options_.max_memory > 0 && options_.carry.empty(); }

  /// Under a budget, a request that is larger than all before it gets a new plan, once the old one has
  /// drained.
  void plan_for(const NamedSizes& given) {
    NamedSizes sizes = main_ ? main_->plan().sizes : options_.hints;
    for (const auto& [name, size] : given) {
      int64_t& planned = sizes.try_emplace(name, size).first->second;
      if (plans_for_growth()) planned = std::max(planned, size);
    }
    if (main_ && sizes == main_->plan().sizes) return;
    Plan plan = make_plan(prepared_, options_, sizes);
    // Where all weights stay, the new plan shares them with the old.
    std::vector<std::shared_ptr<Executable>> kept;
    for (std::shared_ptr<Executable>* old : {&main_, &for_streams_}) {
      while (*old && (old->use_count() > 1 || !(*old)->pipeline().is_idle()))
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (!plan.streaming && !needs_onnx_runtime(plan)) kept.push_back(*old);
      old->reset();
    }
    stream_plan_.reset();
    compile(std::move(plan));
  }

  void compile(Plan plan) {
    description_ = PlanSummary(plan).to_string();
    if (Plan other = for_throughput(plan, options_); other.layout.replicas != plan.layout.replicas) {
      description_ += text("A stream runs on {} replicas: {}.\n", other.layout.replicas, other.reason);
      stream_plan_ = std::move(other);
    }
    // ONNX Runtime does not time single nodes, and a state cannot move while requests are in flight.
    const bool may_recut = plan.layout.devices.size() > plan.layout.replicas &&
                           given_stages(prepared_.module) == 0 && plan.carries.empty() &&
                           !needs_onnx_runtime(plan) && options_.max_memory == 0;
    main_ = std::make_shared<Executable>(std::move(plan), trace_, may_recut);
    if (!plans_for_growth()) prepared_.module = {};
  }

  /// Requests in flight finish on the old cuts. The packed weights are shared, so the change costs little.
  void refine() {
    if (retired_ && retired_.use_count() == 1 && retired_->pipeline().is_idle()) retired_.reset();
    const auto seconds = main_->take_measurements();
    if (std::optional<Plan> better = seconds ? recut(main_->plan(), *seconds) : std::nullopt) {
      description_ = PlanSummary(*better).to_string();
      retired_ = std::exchange(main_, std::make_shared<Executable>(std::move(*better), trace_, false));
    }
  }

  SessionOptions options_;
  Prepared prepared_;
  Trace& trace_;
  size_t stream_depth_ = 0;
  mutable std::mutex mutex_;
  std::string description_;
  bool is_closed_ = false;
  /// Only where streams are better off with other replicas than lone requests.
  std::optional<Plan> stream_plan_;
  std::shared_ptr<Executable> main_;
  std::shared_ptr<Executable> for_streams_;
  std::shared_ptr<Executable> retired_;
};

}  // namespace

std::unique_ptr<Runner> run_locally(ModelSource model, const SessionOptions& options, Trace& trace) {
  return std::make_unique<LocalRunner>(std::move(model), options, trace);
}

}  // namespace skewline
