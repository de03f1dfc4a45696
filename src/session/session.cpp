#include "skewline/session.h"

#include "base/cores.h"
#include "runtime/stream.h"
#include "session/executable.h"
#include "session/internals.h"
#include "session/plan_summary.h"

namespace skewline {

class Session::State {
 public:
  State(ModelSource model, const SessionOptions& options)
      : options_(options),
        prepared_(prepare(std::move(model))),
        layout_(lay_out_devices(options, allowed_cores(), given_stages(prepared_.module))) {
    const NamedSizes sizes = signature().typical_sizes(options.hints);
    const Plan plan = plan_for(sizes);
    // Where to cut depends on sizes, and the first request knows those better than any default.
    if (plan.stages.size() == 1 || sizes.size() == options.hints.size()) compile(plan);
  }

  const Signature& signature() const { return prepared_.signature; }
  size_t stage_count() const { return layout_.device_of_stage.size(); }

  Executable& executable(const std::vector<Datum>& inputs) {
    const std::scoped_lock lock(mutex_);
    if (!executable_) {
      NamedSizes sizes = options_.hints;
      sizes.merge(signature().sizes_of(inputs));
      compile(plan_for(sizes));
    }
    return *executable_;
  }

  std::string describe() const {
    const std::scoped_lock lock(mutex_);
    return description_;
  }

 private:
  Plan plan_for(const NamedSizes& sizes) {
    Plan plan = make_plan(prepared_.module, options_.backend, layout_, sizes);
    description_ = PlanSummary(plan).to_string();
    return plan;
  }

  void compile(const Plan& plan) {
    executable_.emplace(plan);
    prepared_.module = {};
  }

  SessionOptions options_;
  Prepared prepared_;
  DeviceLayout layout_;
  mutable std::mutex mutex_;
  std::string description_;
  std::optional<Executable> executable_;
};

Session::Session(ModelSource model, const SessionOptions& options)
    : state_(std::make_unique<State>(std::move(model), options)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<ValueInfo>& Session::inputs() const { return state_->signature().inputs(); }
const std::vector<ValueInfo>& Session::outputs() const { return state_->signature().outputs(); }
std::string Session::describe() const { return state_->describe(); }

Results Session::run(const Feed& feed) {
  std::vector<Datum> inputs = state_->signature().bind(feed);
  Pipeline& pipeline = state_->executable(inputs).pipeline();
  return pipeline.run(std::move(inputs));
}

std::future<Results> Session::submit(const Feed& feed) {
  std::vector<Datum> inputs = state_->signature().bind(feed);
  Pipeline& pipeline = state_->executable(inputs).pipeline();
  return pipeline.submit(std::move(inputs));
}

void Session::map(const std::function<std::optional<Feed>()>& next,
                  const std::function<void(Results)>& deliver) {
  const auto submit_next = [&]() -> std::optional<std::future<Results>> {
    const std::optional<Feed> feed = next();
    return feed ? std::optional(submit(*feed)) : std::nullopt;
  };
  stream(submit_next, deliver, SessionInternals::stream_depth(*this));
}

const Signature& SessionInternals::signature(const Session& session) { return session.state_->signature(); }

// One at work and two waiting at each stage.
size_t SessionInternals::stream_depth(const Session& session) { return 3 * session.state_->stage_count(); }

std::vector<KernelTime> SessionInternals::profile(Session& session, const Feed& feed) {
  const std::vector<Datum> inputs = signature(session).bind(feed);
  return session.state_->executable(inputs).profile(inputs);
}

}  // namespace skewline
