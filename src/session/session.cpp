#include "skewline/session.h"

#include "backends/ort/setup.h"
#include "base/fail.h"
#include "base/stack.h"
#include "planner/device_layout.h"
#include "runtime/stream.h"
#include "session/dispatcher.h"
#include "session/internals.h"

namespace skewline {

class Session::State {
 public:
  State(ModelSource model, const SessionOptions& options) : carries_state(!options.carry.empty()) {
    if (!options.runners.empty() && asks_for_ranks(options))
      fail<OptionError>("runners cannot be used on the ranks of an MPI job");
    choose_onnx_runtime(options.ort_library, options.ort_plugins);
    dispatcher = asks_for_ranks(options) ? dispatch_to_ranks(model, options, trace)
                                         : dispatch_locally(std::move(model), options, trace);
  }

  bool carries_state;
  Trace trace;
  std::atomic<int64_t> requests = 0;
  std::shared_ptr<Dispatcher> dispatcher;
};

Session::Session(ModelSource model, const SessionOptions& options)
    : state_(on_ample_stack([&] { return std::make_unique<State>(std::move(model), options); })) {}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<ValueInfo>& Session::inputs() const { return state_->dispatcher->signature().inputs(); }
const std::vector<ValueInfo>& Session::outputs() const { return state_->dispatcher->signature().outputs(); }
int Session::rank() const { return state_->dispatcher->rank(); }
std::string Session::describe() const { return state_->dispatcher->describe(); }
void Session::close() { state_->dispatcher->close(); }

Results Session::run(const Feed& feed) {
  if (rank() != 0) return {};
  std::vector<Datum> inputs = state_->dispatcher->signature().bind(feed);
  return on_ample_stack([&] { return state_->dispatcher->run(std::move(inputs), state_->requests++); });
}

std::future<Results> Session::submit(const Feed& feed) {
  if (rank() != 0) {
    std::promise<Results> nothing;
    nothing.set_value({});
    return nothing.get_future();
  }
  std::vector<Datum> inputs = state_->dispatcher->signature().bind(feed);
  return on_ample_stack([&] { return state_->dispatcher->submit(std::move(inputs), state_->requests++); });
}

void Session::map(const std::function<std::optional<Feed>()>& next,
                  const std::function<void(Results)>& deliver) {
  if (rank() != 0) return;
  int64_t loaded = state_->requests;
  int64_t stored = loaded;
  const auto submit_next = [&]() -> std::optional<std::future<Results>> {
    std::optional<Feed> feed;
    state_->trace.time("reader", "load", loaded++, [&] { feed = next(); });
    return feed ? std::optional(submit(*feed)) : std::nullopt;
  };
  const auto store = [&](std::future<Results> pending) {
    Results results = pending.get();
    state_->trace.time("writer", "store", stored++, [&] { deliver(std::move(results)); });
  };
  stream(submit_next, store, state_->dispatcher->stream_depth());
}

const Signature& SessionInternals::signature(const Session& session) {
  return session.state_->dispatcher->signature();
}
size_t SessionInternals::stream_depth(const Session& session) {
  return session.state_->dispatcher->stream_depth();
}
bool SessionInternals::is_spread(const Session& session) { return session.state_->dispatcher->is_spread(); }
std::string SessionInternals::why_not_copyable(const Session& session) {
  if (is_spread(session)) return "it runs on the ranks of an MPI job";
  return session.state_->carries_state && session.state_->requests > 0 ? "it holds a carried state" : "";
}
Trace& SessionInternals::trace(Session& session) { return session.state_->trace; }

std::vector<KernelTime> SessionInternals::profile(Session& session, const Feed& feed) {
  return session.state_->dispatcher->profile(signature(session).bind(feed));
}

}  // namespace skewline
