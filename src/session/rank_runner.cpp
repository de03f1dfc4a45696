#include <mutex>

#include "base/text.h"
#include "distributed/rank_share.h"
#include "planner/memory_plan.h"
#include "runtime/executable.h"
#include "runtime/stream.h"
#include "schedule/schedule.h"
#include "session/runner.h"

namespace skewline {
namespace {

/// After those of the relays.
constexpr int kSizesChannel = 3;

/// Any bytes may be in a name.
std::string encode_names(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  std::ranges::transform(ports, std::back_inserter(names), &Port::name);
  return encode_parcel({{Tensor::of_strings({std::ssize(ports)}, names)}});
}

std::vector<std::string> decode_names(const std::string& bytes) {
  return decode_parcel(bytes).values.at(0).tensor().strings();
}

/// Every rank serves a stage: the stream of what it receives goes through a pipeline of its own. Rank 0 is
/// also the caller, for whom each replica is a send and, as many requests later as the schedule allows, a
/// receive.
class RankRunner final : public Runner {
 public:
  RankRunner(const ModelSource& source, const SessionOptions& options, Trace& trace)
      : options_(options),
        trace_(trace),
        rank_(ranks_->rank()),
        model_(SharedModel::open(*ranks_, source, options)),
        stages_(model_->layout.device_of_stage.size()) {
    // Where to cut depends on sizes, and the first request knows those better than any default.
    if (const NamedSizes sizes = signature().typical_sizes(options.hints);
        sizes.size() == options.hints.size())
      start(sizes);
    if (stage_ || rank_ != 0) server_ = std::thread(&RankRunner::serve, this);
  }

  ~RankRunner() override { stop(); }

  const Signature& signature() const override { return model_->signature(); }
  bool is_spread() const override { return true; }
  int rank() const override { return rank_; }
  size_t stream_depth() const override { return model_->layout.replicas * in_flight(); }

  Results run(std::vector<Datum> inputs, int64_t number) override {
    return submit(std::move(inputs), number).get();
  }

  std::future<Results> submit(std::vector<Datum> inputs, int64_t number) override {
    Pipeline& pipeline = caller_for(inputs);
    return pipeline.submit(std::move(inputs), number);
  }

  std::vector<KernelTime> profile(std::vector<Datum>) override {
    fail<OptionError>("kernels cannot be timed across ranks; time them in one process");
  }

  std::string describe() const override {
    const std::scoped_lock lock(planning_);
    return model_->description;
  }

  void close() override {
    stop();
    if (rank_ != 0 && failure_) std::rethrow_exception(failure_);
  }

 private:
  size_t in_flight() const {
    constexpr size_t kSharingALoad = 8;
    return StreamSchedule(static_cast<int>(stages_), true).requests_in_flight() *
           (options_.max_memory > 0 ? kSharingALoad : 1);
  }

  void start(const NamedSizes& sizes) {
    Ranks& ranks = *ranks_;
    ranks.agree([&] {
      const std::scoped_lock lock(planning_);
      RankShare share = model_->share_for(sizes);
      fit_into_memory(share.plan, options_.max_memory);
      checked_ = std::move(share.signature);
      stage_.emplace(std::move(share.plan), trace_, false);
    });
    const Graph& graph = *stage_.value().plan().module->graph;
    const std::vector<std::string> cuts = ranks.share(model_->cut_digest);
    const std::vector<std::string> takes = ranks.share(encode_names(graph.input_ports()));
    const std::vector<std::string> gives = ranks.share(encode_names(graph.output_ports()));
    for (size_t replica = 0; replica < model_->layout.replicas; ++replica) {
      std::vector<Relay::Party> parties{model_->caller()};
      for (size_t first = replica * stages_, rank = first; rank < first + stages_; ++rank) {
        if (cuts[rank] != cuts[first])
          fail("ranks {} and {} cut the model differently; they need the same release", first, rank);
        parties.push_back({static_cast<int>(rank), decode_names(takes[rank]), decode_names(gives[rank])});
      }
      replicas_.emplace_back(ranks, parties, 0);
      if (replica == rank_ / stages_) relay_.emplace(ranks, parties, 1 + rank_ % stages_);
    }
    if (rank_ == 0) start_caller();
  }

  void start_caller() {
    std::vector<Pipeline::Lane> lanes;
    std::vector<std::vector<Pipeline::Stage>> steps;
    for (const Relay& relay : replicas_) {
      const auto send = [&relay](Pipeline::Values& values) {
        // A stage may still be reading them when the request has failed.
        for (Datum& value : values) value = made_exclusive(value);
        relay.send({values});
      };
      const auto receive = [&relay](Pipeline::Values& values) {
        Parcel parcel = relay.receive(std::exchange(values, {}));
        if (parcel.failure) std::rethrow_exception(parcel.failure);
        values = std::move(parcel.values);
        for (Datum& value : values) value = made_exclusive(value);
      };
      steps.push_back(
          {{lanes.size(), send, 1, "send"}, {lanes.size() + 1, receive, in_flight() - 1, "receive"}});
      for (const char* way : {"to", "from"})
        lanes.push_back({{}, text("{} replica {}", way, steps.size() - 1)});
    }
    caller_.emplace(std::move(lanes), std::move(steps), trace_);
  }

  Pipeline& caller_for(const std::vector<Datum>& inputs) {
    const std::scoped_lock lock(starting_);
    if (!ranks_) fail("the session was closed");
    if (caller_) return *caller_;
    if (failure_) std::rethrow_exception(failure_);
    NamedSizes sizes = options_.hints;
    sizes.merge(signature().sizes_of(inputs));
    Parcel parcel;
    for (const auto& [name, size] : sizes)
      parcel.values.push_back(Datum::map(Tensor::of_strings({}, {name}), Tensor::of<int64_t>({}, {size})));
    for (int other = 1; other < ranks_->size(); ++other) ranks_->send(other, kSizesChannel, parcel);
    try {
      start(sizes);
    } catch (...) {
      failure_ = std::current_exception();
      throw;
    }
    server_ = std::thread(&RankRunner::serve, this);
    return caller_.value();
  }

  NamedSizes await_sizes() {
    NamedSizes sizes;
    for (const Datum& entry : ranks_->receive(0, kSizesChannel).values)
      sizes[entry.items()[0].tensor().strings()[0]] = entry.items()[1].tensor().data<int64_t>()[0];
    return sizes;
  }

  std::optional<std::future<Results>> take_request(int64_t number) try {
    Parcel parcel = relay_.value().receive();
    if (parcel.failure) return failed(parcel.failure);
    if (checked_) {
      Feed feed;
      for (size_t index = 0; index < parcel.values.size(); ++index) {
        if (parcel.values[index].kind() != Datum::Kind::None)
          feed[checked_->inputs()[index].name] = parcel.values[index];
      }
      parcel.values = checked_->bind(feed);
    }
    return stage_.value().pipeline().submit(std::move(parcel.values), number);
  } catch (const RankHasLeft&) {
    return std::nullopt;
  } catch (...) {
    return failed(std::current_exception());
  }

  void pass_on(std::future<Results> result) const {
    Parcel parcel;
    try {
      parcel.values = result.get();
    } catch (...) {
      parcel.failure = std::current_exception();
    }
    relay_.value().send(parcel);
  }

  void serve() {
    try {
      if (!stage_) start(await_sizes());
      int64_t number = 0;
      stream([&] { return take_request(number++); }, std::bind_front(&RankRunner::pass_on, this),
             in_flight());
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
    if (server_.joinable()) server_.join();
    stage_.reset();
    ranks_.reset();
  }

  SessionOptions options_;
  Trace& trace_;
  /// Null once closed.
  std::unique_ptr<Ranks> ranks_ = std::make_unique<Ranks>();
  int rank_;
  std::unique_ptr<SharedModel> model_;
  size_t stages_;
  mutable std::mutex planning_;
  std::mutex starting_;
  std::exception_ptr failure_;

  std::optional<Signature> checked_;
  std::optional<Executable> stage_;
  std::optional<Relay> relay_;
  std::thread server_;

  /// The caller's end of each.
  std::vector<Relay> replicas_;
  std::optional<Pipeline> caller_;
};

}  // namespace

std::unique_ptr<Runner> run_on_ranks(const ModelSource& model, const SessionOptions& options, Trace& trace) {
  return std::make_unique<RankRunner>(model, options, trace);
}

}  // namespace skewline
