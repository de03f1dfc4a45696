#include "skewline/session.h"

#include <mutex>

#include "base/fail.h"
#include "pipeline/schedule.h"
#include "runtime/stream.h"
#include "session/executable.h"
#include "session/internals.h"
#include "session/plan_summary.h"

namespace skewline {

class Session::State {
 public:
  State(ModelSource model, const SessionOptions& options)
      : options_(options), prepared_(prepare(std::move(model), options.carry)) {
    const NamedSizes sizes = signature().typical_sizes(options.hints);
    Plan plan = make_plan(prepared_, options_, sizes);
    stream_depth = for_throughput(plan, options_).layout.replicas *
                   StreamSchedule(static_cast<int>(plan.stages.size()), true).requests_in_flight();
    description_ = PlanSummary(plan).to_string();
    // Where to cut depends on sizes, and the first request knows those better than any default.
    if (plan.stages.size() == 1 || sizes.size() == options.hints.size()) compile(std::move(plan));
  }

  const Signature& signature() const { return prepared_.signature; }

  std::shared_ptr<Executable> executable(const std::vector<Datum>& inputs, Goal goal) {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) fail("the session was closed");
    if (!main_) {
      NamedSizes sizes = options_.hints;
      sizes.merge(signature().sizes_of(inputs));
      compile(make_plan(prepared_, options_, sizes));
    }
    refine();
    if (goal == Goal::Latency || !stream_plan_) return main_;
    if (!for_streams_) for_streams_ = std::make_shared<Executable>(*stream_plan_, trace, false);
    return for_streams_;
  }

  std::string describe() const {
    const std::scoped_lock lock(mutex_);
    return description_;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    // A caller may still hold one, and must not be left waiting.
    for (std::shared_ptr<Executable>* executable : {&main_, &for_streams_, &retired_}) {
      if (*executable) std::exchange(*executable, nullptr)->pipeline().close();
    }
    stream_plan_.reset();
  }

  Trace trace;
  std::atomic<int64_t> requests = 0;
  size_t stream_depth = 0;

 private:
  void compile(Plan plan) {
    description_ = PlanSummary(plan).to_string();
    if (Plan other = for_throughput(plan, options_); other.layout.replicas != plan.layout.replicas) {
      description_ += text("A stream runs on {} replicas: {}.\n", other.layout.replicas, other.reason);
      stream_plan_ = std::move(other);
    }
    // ONNX Runtime does not time single nodes, and a state cannot move while requests are in flight.
    const bool may_recut = plan.layout.devices.size() > plan.layout.replicas &&
                           given_stages(prepared_.module) == 0 && plan.carries.empty() &&
                           !needs_onnx_runtime(plan);
    main_ = std::make_shared<Executable>(std::move(plan), trace, may_recut);
    prepared_.module = {};
  }

  /// Requests in flight finish on the old cuts. The packed weights are shared, so the change costs little.
  void refine() {
    if (retired_ && retired_.use_count() == 1 && retired_->pipeline().is_idle()) retired_.reset();
    const auto seconds = main_->take_measurements();
    if (std::optional<Plan> better = seconds ? recut(main_->plan(), *seconds) : std::nullopt) {
      description_ = PlanSummary(*better).to_string();
      retired_ = std::exchange(main_, std::make_shared<Executable>(std::move(*better), trace, false));
    }
  }

  SessionOptions options_;
  Prepared prepared_;
  mutable std::mutex mutex_;
  std::string description_;
  bool is_closed_ = false;
  /// Only where streams are better off with other replicas than lone requests.
  std::optional<Plan> stream_plan_;
  std::shared_ptr<Executable> main_;
  std::shared_ptr<Executable> for_streams_;
  std::shared_ptr<Executable> retired_;
};

Session::Session(ModelSource model, const SessionOptions& options)
    : state_(std::make_unique<State>(std::move(model), options)) {}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<ValueInfo>& Session::inputs() const { return state_->signature().inputs(); }
const std::vector<ValueInfo>& Session::outputs() const { return state_->signature().outputs(); }
std::string Session::describe() const { return state_->describe(); }
void Session::close() { state_->close(); }

Results Session::run(const Feed& feed) {
  std::vector<Datum> inputs = state_->signature().bind(feed);
  const std::shared_ptr<Executable> executable = state_->executable(inputs, Goal::Latency);
  Pipeline& pipeline = executable->pipeline();
  // A state passes from request to request in the order of their coming.
  return executable->plan().carries.empty() ? pipeline.run(std::move(inputs), state_->requests++)
                                            : pipeline.submit(std::move(inputs), state_->requests++).get();
}

std::future<Results> Session::submit(const Feed& feed) {
  std::vector<Datum> inputs = state_->signature().bind(feed);
  const std::shared_ptr<Executable> executable = state_->executable(inputs, Goal::Throughput);
  return executable->pipeline().submit(std::move(inputs), state_->requests++);
}

void Session::map(const std::function<std::optional<Feed>()>& next,
                  const std::function<void(Results)>& deliver) {
  int64_t loaded = state_->requests;
  int64_t stored = loaded;
  const auto submit_next = [&]() -> std::optional<std::future<Results>> {
    std::optional<Feed> feed;
    state_->trace.time("reader", "load", loaded++, [&] { feed = next(); });
    return feed ? std::optional(submit(*feed)) : std::nullopt;
  };
  const auto store = [&](Results results) {
    state_->trace.time("writer", "store", stored++, [&] { deliver(std::move(results)); });
  };
  stream(submit_next, store, state_->stream_depth);
}

const Signature& SessionInternals::signature(const Session& session) { return session.state_->signature(); }
size_t SessionInternals::stream_depth(const Session& session) { return session.state_->stream_depth; }
Trace& SessionInternals::trace(Session& session) { return session.state_->trace; }

std::vector<KernelTime> SessionInternals::profile(Session& session, const Feed& feed) {
  const std::vector<Datum> inputs = signature(session).bind(feed);
  return session.state_->executable(inputs, Goal::Latency)->profile(inputs);
}

}  // namespace skewline
