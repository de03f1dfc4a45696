#include <mutex>

#include "base/fork.h"
#include "base/text.h"
#include "distributed/wire_format.h"
#include "planner/inference_steps.h"
#include "planner/memory_plan.h"
#include "runtime/executable.h"
#include "session/dispatcher.h"
#include "session/rank_share.h"

namespace skewline {
namespace {

constexpr int kSizesChannel = Party::kChannels;

/// Any bytes may be in a name.
std::string encode_names(const std::vector<Port>& ports, bool with_version) {
  std::vector<std::string> names;
  std::ranges::transform(ports, std::back_inserter(names), &Port::name);
  if (with_version) names.emplace_back(Party::kVersion);
  return encode_message({{Tensor::of_strings({std::ssize(names)}, names)}});
}

std::vector<std::string> decode_names(const std::string& bytes) {
  return decode_message(bytes).values.at(0).tensor().strings();
}

/// Every rank serves a stage, with a plan that receives, computes and sends. Rank 0 is also the caller, with
/// a second plan that sends to a replica and receives from it.
class RankDispatcher final : public Dispatcher {
 public:
  RankDispatcher(const ModelSource& source, const SessionOptions& options, Trace& trace,
                 const Module* adapted)
      : options_(options),
        trace_(trace),
        rank_(ranks_->rank()),
        model_(SharedModel::open(*ranks_, source, options, adapted)),
        pipeline_{signature().inputs().size(), signature().outputs().size(),
                  static_cast<int>(model_->layout.device_of_stage.size()), !options.carry.empty(),
                  options.max_memory > 0} {
    // Where to cut depends on sizes, and the first request knows those better than any default.
    if (const NamedSizes sizes = signature().typical_sizes(options.hints);
        sizes.size() == options.hints.size())
      start(sizes);
    if (stage_ || rank_ != 0) server_.emplace([this] { serve(); });
  }

  ~RankDispatcher() override { stop(); }

  const Signature& signature() const override { return model_->signature(); }
  bool is_spread() const override { return true; }
  int rank() const override { return rank_; }
  size_t stage_count() const override { return pipeline_.stages; }
  size_t stream_depth() const override { return model_->layout.replicas * pipeline_.requests_in_flight(); }

  Results run(std::vector<Datum> inputs, int64_t number) override {
    return submit(std::move(inputs), number).get();
  }

  std::future<Results> submit(std::vector<Datum> inputs, int64_t number) override {
    Executable& caller = caller_for(inputs);
    return caller.submit(std::move(inputs), number);
  }

  std::vector<KernelTime> profile(std::vector<Datum>) override {
    fail<OptionError>("kernels cannot be timed across ranks; time them in one process");
  }

  std::string describe() const override {
    refuse_after_fork();
    const std::scoped_lock lock(planning_);
    return model_->description;
  }

  void close() override {
    if (process_.is_inherited()) return;
    stop();
    if (rank_ != 0 && failure_) std::rethrow_exception(failure_);
  }

 private:
  void refuse_after_fork() const {
    if (process_.is_inherited())
      fail("a forked process is no rank of the MPI job, and cannot use its session");
  }

  void start(const NamedSizes& sizes) {
    Communicator& ranks = *ranks_;
    std::optional<Mapping> mapping;
    ranks.agree([&] {
      const std::scoped_lock lock(planning_);
      RankShare share = model_->share_for(sizes);
      fit_into_memory(mapping.emplace(std::move(share.mapping)), options_.max_memory);
      checked_ = std::move(share.signature);
    });
    const PartyRoutes routes = agree_on_routes(mapping.value());
    ranks.agree([&] {
      stage_.emplace(schedule_share(std::move(mapping.value()), routes), trace_, Bindings{&ranks});
      if (rank_ == 0) caller_.emplace(schedule_caller(pipeline_), trace_, Bindings{&ranks});
    });
  }

  /// Finds the caller's routes to all replicas, and returns those of this rank's stage.
  PartyRoutes agree_on_routes(const Mapping& own) {
    const std::vector<std::string> cuts = ranks_->share(model_->cut_digest);
    const std::vector<std::string> takes =
        ranks_->share(encode_names(own.graph().input_ports(), !own.carries.empty()));
    const std::vector<std::string> gives = ranks_->share(encode_names(own.graph().output_ports(), false));
    Party caller = model_->caller();
    if (pipeline_.carries_state) caller.gives.emplace_back(Party::kVersion);
    PartyRoutes routes;
    for (int first = 0; first < ranks_->size(); first += pipeline_.stages) {
      std::vector<Party> parties{caller};
      for (int rank = first; rank < first + pipeline_.stages; ++rank) {
        if (cuts[rank] != cuts[first])
          fail("ranks {} and {} cut the model differently; they need the same release", first, rank);
        parties.push_back({rank, decode_names(takes[rank]), decode_names(gives[rank])});
      }
      pipeline_.routes.push_back(routes_of(parties, 0));
      if (rank_ - rank_ % pipeline_.stages == first) routes = routes_of(parties, 1 + rank_ - first);
    }
    return routes;
  }

  Executable& caller_for(const std::vector<Datum>& inputs) {
    refuse_after_fork();
    const std::scoped_lock lock(starting_);
    if (!ranks_) fail("the session was closed");
    if (server_) return caller_.value();
    if (failure_) std::rethrow_exception(failure_);
    NamedSizes sizes = options_.hints;
    sizes.merge(signature().sizes_of(inputs));
    Message message;
    for (const auto& [name, size] : sizes)
      message.values.push_back(Datum::map(Tensor::of_strings({}, {name}), Tensor::of<int64_t>({}, {size})));
    for (int other = 1; other < ranks_->size(); ++other) ranks_->send(other, kSizesChannel, message);
    try {
      start(sizes);
      server_.emplace([this] { serve(); });
    } catch (...) {
      failure_ = std::current_exception();
      throw;
    }
    return caller_.value();
  }

  NamedSizes await_sizes() {
    NamedSizes sizes;
    for (const Datum& entry : ranks_->receive(0, kSizesChannel).values)
      sizes[entry.items()[0].tensor().strings()[0]] = entry.items()[1].tensor().data<int64_t>()[0];
    return sizes;
  }

  /// A part that comes from a file of its own checks what it is given, and fills in its defaults.
  void bind_to_part(Values& values) const {
    if (!checked_) return;
    Feed feed;
    for (size_t index = 0; index < checked_->inputs().size(); ++index) {
      if (values[index].kind() != Datum::Kind::None) feed[checked_->inputs()[index].name] = values[index];
    }
    std::ranges::move(checked_->bind(feed), values.begin());
  }

  void serve() {
    try {
      if (!stage_) start(await_sizes());
      stage_.value().serve(std::bind_front(&RankDispatcher::bind_to_part, this));
    } catch (const RankHasLeft&) {  // NOLINT(bugprone-empty-catch): rank 0 made no request
    } catch (...) {
      failure_ = std::current_exception();
    }
    ranks_->leave();
  }

  void stop() {
    const std::scoped_lock lock(starting_);
    if (!ranks_) return;
    if (caller_) caller_->close();
    // The others follow, as the rank that each waits for leaves.
    if (rank_ == 0) ranks_->leave();
    server_.reset();
    stage_.reset();
    ranks_.reset();
  }

  SessionOptions options_;
  Trace& trace_;
  ProcessMark process_;
  /// It is null once the session is closed.
  std::unique_ptr<Communicator> ranks_ = std::make_unique<Communicator>();
  int rank_;
  std::unique_ptr<SharedModel> model_;
  RemotePipeline pipeline_;
  mutable std::mutex planning_;
  std::mutex starting_;
  std::exception_ptr failure_;

  std::optional<Signature> checked_;
  std::optional<Executable> stage_;
  std::optional<Executable> caller_;
  std::optional<Thread> server_;
};

}  // namespace

std::shared_ptr<Dispatcher> dispatch_to_ranks(const ModelSource& model, const SessionOptions& options,
                                              Trace& trace, const Module* adapted) {
  return make_threaded<RankDispatcher>(model, options, trace, adapted);
}

}  // namespace skewline
